"""Estimate the homography between two photos of a planar surface."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from datatools.core.geometry import Matrix
from datatools.io.images import Pixels
from datatools.measurement.aruco import Marker
from datatools.measurement.calibration import Points

_WORKING_SIDE_PX, _MAX_KEYPOINTS = 800, 1200
_MAX_DISTANCE_RATIO = 0.75  # Lowe's ratio test: best over second-best descriptor distance
_MIN_MATCHES = 20
_RANSAC_THRESHOLD_PX = 3  # in the downscaled image


@dataclass(frozen=True)
class ImageFeatures:
    points: Points
    descriptors: NDArray[np.uint8]
    tolerance_px: float  # RANSAC reprojection threshold
    markers: dict[int, Points]  # corners by id, for the ids that occur only once


def extract_features(grey: Pixels, markers: list[Marker]) -> ImageFeatures:
    scale = min(_WORKING_SIDE_PX / max(grey.shape), 1)
    size = [max(round(side * scale), 1) for side in grey.shape[::-1]]
    resized = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
    # The threshold is low because concrete has little contrast.
    sift = cv2.SIFT.create(_MAX_KEYPOINTS, contrastThreshold=0.01)
    keypoints, descriptors = sift.detectAndCompute(resized, None)
    points = (np.reshape([keypoint.pt for keypoint in keypoints], (-1, 2)) + 0.5) / scale
    ids = [marker.id for marker in markers]
    unique = {marker.id: marker.corners for marker in markers if ids.count(marker.id) == 1}
    return ImageFeatures(
        points, np.asarray(descriptors if keypoints else (), np.uint8), _RANSAC_THRESHOLD_PX / scale, unique
    )


def estimate_homography(source: ImageFeatures, target: ImageFeatures) -> Matrix | None:
    """Map `source` pixels to `target` pixels, using shared markers or else SIFT matches."""
    if len(shared := sorted(source.markers.keys() & target.markers.keys())) >= 2:
        source_points, target_points = (np.concatenate([p.markers[n] for n in shared]) for p in (source, target))
        if (
            matrix := _fit_homography(source_points, target_points, target.tolerance_px, 0.9 * len(source_points))
        ) is not None:
            return matrix
    if min(len(source.points), len(target.points)) < _MIN_MATCHES:
        return None
    pairs = cv2.BFMatcher().knnMatch(source.descriptors.astype(np.float32), target.descriptors.astype(np.float32), k=2)
    matches = {m.trainIdx: m.queryIdx for m, second in pairs if m.distance < _MAX_DISTANCE_RATIO * second.distance}
    source_points, target_points = (source.points[list(matches.values())], target.points[list(matches)])
    return _fit_homography(source_points, target_points, target.tolerance_px, max(_MIN_MATCHES, len(matches) / 3))


def _fit_homography(
    source_points: Points, target_points: Points, tolerance_px: float, min_inliers: float
) -> Matrix | None:
    if len(source_points) < min_inliers:
        return None
    matrix, inliers = cv2.findHomography(source_points, target_points, cv2.RANSAC, tolerance_px)
    if matrix is None or inliers.sum() < min_inliers:
        return None
    depth = matrix[2] @ (*source_points.mean(axis=0), 1)
    normalized = np.asarray(matrix / depth, np.float64)
    return normalized if np.linalg.det(normalized) > 0 else None  # reject reflections
