"""Detect ArUco markers, and fit the homography that maps each to a square of known size."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from datatools.core.geometry import Matrix, project_points
from datatools.io.images import Pixels
from datatools.measurement.calibration import Calibration, CalibrationError, Points
from datatools.measurement.interpolation import sample_bilinear

DICTIONARY = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
MARKER_CELLS = 6  # per side, including the black border

_UNIT_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float64)
_SEARCH_SIDE_PX = 1400  # image size for the first detection pass
_SMALL_MARKER_PX = 40  # in the downscaled image; smaller markers may have been missed
_EDGE_OFFSETS = np.linspace(-0.45, 0.45, 19)  # in cells
_MAX_EDGE_RESIDUAL_CELLS = 0.06  # false detections have larger residuals
_MIN_CORNER_ERROR_PX = 0.05
_MAX_RESIDUAL_FRACTION = 0.015  # of a marker's side


@dataclass(frozen=True)
class Marker:
    id: int
    corners: Points  # clockwise from the marker's top left corner

    @property
    def side(self) -> float:
        return float(np.hypot(*(self.corners - np.roll(self.corners, 1, axis=0)).T).mean())


def render_marker(marker_id: int) -> Pixels:
    """Return the marker's image, with one pixel per cell."""
    return np.asarray(DICTIONARY.generateImageMarker(marker_id, MARKER_CELLS), np.uint8)


def find_markers(grey: Pixels) -> list[Marker]:
    """Return markers sorted by id. Search coarse to fine until all found markers are large."""
    parameters = cv2.aruco.DetectorParameters()
    parameters.errorCorrectionRate = 0
    parameters.minMarkerDistanceRate = 0.04  # else the white card's edge can replace a marker
    detector = cv2.aruco.ArucoDetector(DICTIONARY, parameters)
    markers: list[Marker] = []
    max_step = -(-max(grey.shape) // _SEARCH_SIDE_PX)
    for step in dict.fromkeys((max_step, -(-max_step // 2), -(-max_step // 4))):
        resized = cv2.resize(grey, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA)
        quads, ids, _ = detector.detectMarkers(resized)
        for quad, marker_id in zip(quads, map(int, ids.ravel() if quads else ()), strict=True):
            corners = (quad[0].astype(np.float64) + 0.5) * step
            centre = corners.mean(axis=0)
            is_duplicate = (np.hypot(*(m.corners.mean(axis=0) - centre)) < m.side / 2 for m in markers)
            if not any(is_duplicate) and (refined := _refine_corners(grey, marker_id, corners)) is not None:
                markers.append(Marker(marker_id, refined))
        if markers and min(marker.side for marker in markers) >= _SMALL_MARKER_PX * step:
            break
    return sorted(markers, key=lambda marker: (marker.id, *marker.corners[0]))


def _refine_corners(grey: Pixels, marker_id: int, corners: Points) -> Points | None:
    """Refine `corners` by a least-squares fit to all cell edges; None for a false detection.

    Glare and ink spread shift every edge towards black or white, which would bias the outer square.
    The inner edges have both polarities, so that shift is estimated as a nuisance parameter.
    """
    points, normals = _list_edge_points(marker_id)
    u, v = (points / MARKER_CELLS).T
    weights = np.column_stack(((1 - u) * (1 - v), u * (1 - v), u * v, (1 - u) * v))
    jacobian = (weights[:, :, None] * normals[:, None, :]).reshape(-1, 8)
    design = np.column_stack((jacobian, np.ones(len(points))))
    samples = points[:, None] + _EDGE_OFFSETS[:, None] * normals[:, None]
    for _ in range(3):
        homography = _compute_homography(corners) @ np.diag([1 / MARKER_CELLS, 1 / MARKER_CELLS, 1])
        levels = sample_bilinear(grey, project_points(samples.reshape(-1, 2), homography).reshape(samples.shape))
        black, white = levels[:, :2].mean(axis=1), levels[:, -2:].mean(axis=1)
        valid = white - black > max(np.median(white - black) / 2, 5)
        if valid.mean() < 0.8:
            return None
        whiteness = (levels - black[:, None])[valid] / (white - black)[valid, None]
        offsets = (0.5 - whiteness.mean(axis=1)) * np.ptp(_EDGE_OFFSETS)
        fit = np.linalg.lstsq(design[valid], offsets)[0]
        corners = project_points(_UNIT_SQUARE * MARKER_CELLS + fit[:8].reshape(4, 2), homography)
    return corners if np.std(design[valid] @ fit - offsets) < _MAX_EDGE_RESIDUAL_CELLS else None


def _list_edge_points(marker_id: int) -> tuple[Points, Points]:
    """Return points on the black-white cell edges, and their unit normals towards white."""
    white = np.pad(render_marker(marker_id) > 0, 1, constant_values=True).astype(int)
    points, directions = [], []
    for axis, normal in ((1, np.array([1, 0])), (0, np.array([0, 1]))):
        change = np.diff(white, axis=axis)
        rows, columns = np.nonzero(change)
        for offset in (-0.7, -0.6, -0.5, -0.4, -0.3):
            points.append(np.column_stack((columns, rows)) + offset * normal[::-1])
            directions.append(change[rows, columns, None] * normal)
    return np.concatenate(points), np.concatenate(directions).astype(np.float64)


def calibrate_from_markers(markers: list[Marker], side_mm: float) -> Calibration:
    """The origin is the first marker's top left corner, and the axes follow its edges."""
    from scipy.optimize import least_squares  # slow to import

    observed = np.concatenate([marker.corners for marker in markers])
    square = _UNIT_SQUARE @ (1, 1j)

    # Parameters: the first marker's true corners in the image, which define the homography, then
    # each other marker's position (in marker sides) and rotation on the surface.
    def get_homography(params: NDArray[np.float64]) -> Matrix:
        return _compute_homography(params[:8].reshape(4, 2))

    def compute_residuals(params: NDArray[np.float64]) -> NDArray[np.float64]:
        x, y, angle = np.vstack(((0, 0, 0), params[8:].reshape(-1, 3))).T[..., None]
        planar = (x + 1j * y + np.exp(1j * angle) * square).ravel()
        return (project_points(np.column_stack((planar.real, planar.imag)), get_homography(params)) - observed).ravel()

    fits = (least_squares(compute_residuals, start, method="lm") for start in _build_initial_params(markers))
    fit = min(fits, key=lambda result: result.cost)
    degrees_of_freedom = len(fit.fun) - len(fit.x)
    residual_std = float(np.sqrt(2 * fit.cost / degrees_of_freedom)) if degrees_of_freedom else 0.0
    if not residual_std <= max(_MAX_RESIDUAL_FRACTION * np.mean([marker.side for marker in markers]), 0.5):
        raise CalibrationError(
            "its markers are not squares of one size on one flat surface. Lay them flat, and"
            " remove any of another size."
        )

    def build_matrix(params: NDArray[np.float64]) -> Matrix:
        inverse = np.linalg.inv(get_homography(params))
        return np.asarray(np.diag([side_mm, side_mm, 1]) @ inverse, np.float64)

    # A single marker always fits exactly, so its residual gives no estimate of the corner error.
    error = 2 * max(residual_std, _MIN_CORNER_ERROR_PX * (1 if degrees_of_freedom else 2))
    variances, axes = np.linalg.eigh(np.linalg.pinv(fit.jac.T @ fit.jac)[:8, :8])
    errors = (axes * np.sqrt(variances.clip(0)) * error).T
    id_list = ", ".join(str(marker.id) for marker in markers)
    return Calibration(
        build_matrix(fit.x),
        f"marker{'s' * (len(markers) > 1)} {id_list} of {side_mm:g} mm",
        tuple(build_matrix(fit.x[:8] + delta) for delta in errors),
        markers[0].id,
    )


def _build_initial_params(markers: list[Marker]) -> list[NDArray[np.float64]]:
    """Return initial parameters from the homographies of the first and the largest marker."""
    starts = []
    for reference in {id(m): m for m in (markers[0], max(markers, key=lambda m: m.side))}.values():
        inverse = np.asarray(np.linalg.inv(_compute_homography(reference.corners)), np.float64)
        first, *others = (project_points(marker.corners, inverse) @ (1, 1j) for marker in markers)
        relative = [(quad[:2] - first[0]) / (first[1] - first[0]) for quad in others]
        poses = [(start.real, start.imag, np.angle(end - start)) for start, end in relative]
        starts.append(np.concatenate((markers[0].corners.ravel(), np.ravel(poses))))
    return starts


def _compute_homography(corners: Points) -> Matrix:
    """Map the unit square to `corners`. OpenCV's float32 is too coarse for finite differences."""
    a, b, c, d = np.column_stack((corners, np.ones(4)))
    weight_b, weight_d, weight_a = np.linalg.solve(np.column_stack((b, d, -a)), c)
    return np.column_stack((weight_b * b - weight_a * a, weight_d * d - weight_a * a, weight_a * a)) / weight_a
