// Build the outbox entries for a finding's accept and drop actions.

import { formatCount } from "./dom.js";
import { buildObjectEdit, wrapObjectEdits, buildPhotoEdit } from "./edits.js";

const buildEntry = (title, ...edits) => ({ title, order: "change", body: { edits } });

export const findOwnerPhoto = (finding) => finding.photos.find(({ id }) => id === finding.owner);

export const getFlaggedObjects = (finding) =>
  finding.objects.map((id) => findOwnerPhoto(finding)?.objects.find((object) => object.id === id));

const buildObjectsEntry = (finding, title, edits) =>
  buildEntry(title, wrapObjectEdits(findOwnerPhoto(finding), edits));

const buildRemoval = (finding, title, objects) =>
  buildObjectsEntry(
    finding,
    title,
    objects.map((object) => buildObjectEdit(object, { remove: true })),
  );

const buildPhotoDrop = (finding, choice) => {
  const title = finding.photos.length > 1 ? `Drop photo ${choice + 1}` : "Drop the photo";
  return buildEntry(title, buildPhotoEdit(finding.photos[choice], { drop: true }));
};

const REMEDIES = {
  // The kept photo is included too; otherwise two tabs could each drop the other's choice.
  "keep-photo": ({ photos }, choice) =>
    buildEntry(
      `Keep ${choice + 1}, drop ${photos.length > 2 ? formatCount(photos.length - 1, "other") : "the other"}`,
      ...photos.map((photo, index) => buildPhotoEdit(photo, { drop: index !== choice })),
    ),
  "drop-photo": buildPhotoDrop,
  "drop-object": (finding) =>
    buildRemoval(finding, "Delete the object", getFlaggedObjects(finding)),
  "keep-object": (finding, choice) => {
    const buildEdit = (object, index) => buildObjectEdit(object, { remove: index !== choice });
    const title = `Keep ${choice + 1} (${getFlaggedObjects(finding)[choice].label}), delete the other`;
    return buildObjectsEntry(finding, title, getFlaggedObjects(finding).map(buildEdit));
  },
  reclass: (finding) => {
    const label = finding.classes.at(-1);
    return buildObjectsEntry(finding, `Make it “${label}”`, [
      buildObjectEdit(getFlaggedObjects(finding)[0], { label })
    ]);
  },
  add: (finding) => {
    const { classes, predicted, polygon } = finding;
    const [label, geometry] = [classes.at(-1), polygon ? { polygon } : { box: predicted[0] }];
    return buildObjectsEntry(finding, `Add it as “${label}”`, [{ label, ...geometry }]);
  },
  "merge-classes": ({ classes: [rare, common] }) => ({
    title: `Merge “${rare}” into “${common}”`,
    order: "rename",
    body: { rename: { [rare]: common } },
  }),
};

export const buildAcceptEntry = (finding, choice) => REMEDIES[finding.remedy]?.(finding, choice);

export function buildDropEntry(finding, choice) {
  if (["drop-object", "doubt-object", "reclass"].includes(finding.remedy))
    return REMEDIES["drop-object"](finding);
  if (finding.remedy === "keep-object")
    return buildRemoval(finding, "Delete both", getFlaggedObjects(finding));
  const isAboutPhotos = finding.remedy === "keep-photo" || !finding.classes.length;
  return isAboutPhotos && finding.photos.length ? buildPhotoDrop(finding, choice) : undefined;
}

/** The number of options that the digit keys select from. */
export const countChoices = (finding) =>
  finding.remedy === "keep-object" ? finding.objects.length : finding.photos.length;
