// Edit payloads. Each carries its base version, so the server can detect conflicting changes.

export const wrapObjectEdits = (photo, objects) => ({
  photo: photo.id,
  picture: photo.digest,
  objects,
});

export const buildObjectEdit = (object, fields) => ({
  id: object.id,
  seen: object.version,
  ...fields
});

/** An edit that conflicts with any change to the photo's labels. */
export const buildPhotoEdit = (photo, fields) => ({
  photo: photo.id,
  picture: photo.digest,
  seen: photo.version,
  ...fields,
});
