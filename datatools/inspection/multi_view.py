"""Register the photos of one part, so that an object visible in several is counted once."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
import shapely

from datatools.core.geometry import Matrix, Region, project_points
from datatools.core.outlines import Box, box_to_corners
from datatools.inspection.results import AnalysedPhoto, Observation
from datatools.measurement.registration import ImageFeatures, estimate_homography

_MATCH_WINDOW = 12  # preceding photos that each photo is matched against
_MATCH_IOU = 0.2  # within the area that both photos cover


@dataclass(eq=False)
class MergedObject:
    """One physical object, with its observation in each photo."""

    observations: list[tuple[Observation, AnalysedPhoto]]
    is_confident: bool

    @property
    def name(self) -> str:
        return self.observations[0][0].name

    @property
    def best_observation(self) -> tuple[Observation, AnalysedPhoto]:
        """Prefers an observation that is not truncated, then the highest score."""
        return max(self.observations, key=lambda s: (not s[0].measured.is_truncated, s[0].score or 0))


@dataclass
class Mosaic:
    """Overlapping photos, each with its homography to the first photo's pixels."""

    homographies: dict[AnalysedPhoto, Matrix] = field(default_factory=dict)

    def merge_objects(self) -> list[MergedObject]:
        """Merge observations into objects. An object is confident by majority vote of the photos
        that cover it, so a position mismatch between two photos gives two uncertain objects."""
        if len(self.homographies) == 1:
            return [
                MergedObject([(s, photo)], s.is_confident) for photo in self.homographies for s in photo.observations
            ]
        footprints = {photo: _project_box((0, 0, *photo.size), m) for photo, m in self.homographies.items()}
        objects: list[MergedObject] = []
        shapes: list[Region] = []
        for photo, matrix in self.homographies.items():
            new_shapes = [_project_box(observation.box, matrix) for observation in photo.observations]
            matches = _match_objects(photo, new_shapes, objects, shapes, footprints)
            for row, observation in enumerate(photo.observations):
                if row in matches:
                    objects[matches[row]].observations.append((observation, photo))
                    shapes[matches[row]] |= new_shapes[row]
                else:
                    objects.append(MergedObject([(observation, photo)], False))
                    shapes.append(new_shapes[row])
        footprint_array = np.array(list(footprints.values()), object)
        for merged, shape in zip(objects, shapes, strict=True):
            covering = compress(footprints, shapely.contains(footprint_array, shape.centroid))
            voters = {*covering, *(photo for _, photo in merged.observations)}
            merged.is_confident = 2 * sum(observation.is_confident for observation, _ in merged.observations) > len(
                voters
            )
        return objects


def _match_objects(
    photo: AnalysedPhoto,
    new_shapes: list[Region],
    objects: list[MergedObject],
    shapes: list[Region],
    footprints: dict[AnalysedPhoto, Region],
) -> dict[int, int]:
    """Match `new_shapes` to `objects` greedily by IoU. Return object indices by row."""
    pairs = []
    for row, index in shapely.STRtree(shapes).query(np.array(new_shapes, object), "intersects").T.tolist():
        if objects[index].name == photo.observations[row].name:
            earlier = [footprints[other] for _, other in objects[index].observations[-_MATCH_WINDOW:]]
            union = (new_shapes[row] & shapely.union_all(earlier)) | (shapes[index] & footprints[photo])
            pairs.append(((new_shapes[row] & shapes[index]).area / max(union.area, 1e-9), row, index))
    matches: dict[int, int] = {}
    for iou, row, index in sorted(pairs, reverse=True):
        if iou >= _MATCH_IOU and row not in matches and index not in matches.values():
            matches[row] = index
    return matches


def build_mosaics(photos: Iterable[tuple[AnalysedPhoto, ImageFeatures | None]]) -> list[Mosaic]:
    """Group `photos` into mosaics. Photos that cannot be registered stay in separate mosaics."""
    mosaic_by_photo: dict[AnalysedPhoto, Mosaic] = {}
    recent: list[tuple[AnalysedPhoto, ImageFeatures]] = []
    for photo, features in photos:
        mosaic = mosaic_by_photo[photo] = Mosaic({photo: np.eye(3)})
        if features is None:
            continue
        for other, other_features in reversed(recent):
            target = mosaic_by_photo[other]
            if target is mosaic or (to_other := estimate_homography(features, other_features)) is None:
                continue
            transform = target.homographies[other] @ to_other @ np.linalg.inv(mosaic.homographies[photo])
            transformed = {member: transform @ matrix for member, matrix in mosaic.homographies.items()}
            if all(_is_in_front(member, matrix) for member, matrix in transformed.items()):
                target.homographies |= transformed
                mosaic_by_photo |= dict.fromkeys(transformed, target)
                mosaic = target
        recent = [*recent, (photo, features)][-_MATCH_WINDOW:]
    return list({id(mosaic): mosaic for mosaic in mosaic_by_photo.values()}.values())


def _is_in_front(photo: AnalysedPhoto, matrix: Matrix) -> bool:
    return bool((np.array(box_to_corners((0, 0, *photo.size))) @ matrix[2, :2] + matrix[2, 2] > 0).all())


def _project_box(box: Box, matrix: Matrix) -> Region:
    return shapely.Polygon(project_points(box_to_corners(box), matrix))
