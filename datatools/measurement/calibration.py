"""Map image pixels to millimetres on a planar surface, with uncertainty."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from datatools.core.geometry import Matrix, project_points
from datatools.core.outlines import Outline

Points = NDArray[np.float64]  # (N, 2), with the origin at the image's top left corner

MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "in": 25.4}
_SCALE_LABEL_PATTERN = re.compile(r"scale[\s_:=-]*(\d.*)", re.IGNORECASE)
_LENGTH_PATTERN = re.compile(r"(\d+(?:[.,]\d+)?)[\s_]*(mm|cm|m|in)", re.IGNORECASE)
_LINE_ERROR_PX = 1.5  # uncertainty of a drawn line's length
_MAX_RELATIVE_DEVIATION = 0.1


class CalibrationError(Exception):
    """A calibration source is unusable. The message gives the cause and the remedy."""


@dataclass(frozen=True)
class Calibration:
    matrix: Matrix  # homography from pixels to millimetres
    source: str  # description for the report
    # Each is perturbed by one independent error at its 95% bound; the effects add in quadrature.
    perturbations: tuple[Matrix, ...] = ()
    origin: int | None = None  # id of the origin marker; None for the image's corner

    @classmethod
    def from_mm_per_px(cls, mm_per_px: float, source: str, error: float = 0) -> "Calibration":
        matrix, perturbed = (np.diag([mm_per_px * k, mm_per_px * k, 1]) for k in (1, 1 + error))
        return cls(matrix, source, (perturbed,) if error else ())

    def to_mm(self, points: ArrayLike) -> Points:
        return project_points(points, self.matrix)

    def to_pixels(self, points: ArrayLike) -> Points:
        return project_points(points, np.linalg.inv(self.matrix))

    def is_valid_at(self, points: Points) -> bool:
        """Return whether all `points` are on the near side of the surface's horizon."""
        return bool((points @ self.matrix[2, :2] + self.matrix[2, 2] > 0).all())

    def compute_mm_per_px(self, point: ArrayLike) -> float:
        """Return the millimetres per pixel at `point` in the most foreshortened direction."""
        return float(np.linalg.norm(_compute_jacobian(point, self.matrix), 2))

    def compute_width_factors(self, points: Points, directions: Points) -> NDArray[np.float64]:
        """Return millimetres per pixel of width for lines through `points` in unit `directions`."""
        base = self.to_mm(points)
        tangent = self.to_mm(points + directions) - base
        normal = self.to_mm(points + directions[:, ::-1] * (-1, 1)) - base
        area = tangent[:, 0] * normal[:, 1] - tangent[:, 1] * normal[:, 0]
        return np.asarray(np.abs(area) / np.hypot(*tangent.T))

    def estimate_position_error(self, point: ArrayLike) -> float:
        """Return the position uncertainty at `point`, in millimetres."""
        points = np.reshape(point, (1, 2))
        base = self.to_mm(points)
        return math.hypot(*(np.linalg.norm(project_points(points, m) - base) for m in self.perturbations))

    def estimate_size_error(self, point: ArrayLike) -> float:
        """Return the relative uncertainty of a length at `point`."""
        inverse = np.linalg.inv(_compute_jacobian(point, self.matrix))
        changes = (np.linalg.svd(_compute_jacobian(point, m) @ inverse)[1] - 1 for m in self.perturbations)
        return math.hypot(*(np.abs(change).max() for change in changes))


IDENTITY_CALIBRATION = Calibration(np.eye(3), "")


def _compute_jacobian(point: ArrayLike, matrix: Matrix) -> NDArray[np.float64]:
    """Return the (2, 2) Jacobian of the homography at `point`, by one-pixel forward differences."""
    base, *neighbours = project_points(np.add(point, [(0, 0), (1, 0), (0, 1)]), matrix)
    return np.transpose(np.array(neighbours) - base)


def is_scale_label(label: str) -> bool:
    """A length is required, because plain 'scale' is a class of steel defect."""
    return bool(_SCALE_LABEL_PATTERN.fullmatch(label.strip()))


def calibrate_from_lines(lines: Sequence[tuple[str, Outline | None]]) -> Calibration:
    """Calibrate from (scale label, outline) pairs, averaging over several lines."""
    lengths = [(_parse_length_mm(label), _measure_line_px(label, line)) for label, line in lines]
    millimetres, pixels = np.array(lengths).T
    mean = float(millimetres.sum() / pixels.sum())
    deviation = float(np.abs(millimetres / pixels / mean - 1).max())
    if deviation > _MAX_RELATIVE_DEVIATION:
        raise CalibrationError(
            f"its scale lines deviate by {deviation:.0%} from their mean. Correct their lengths,"
            " or use --marker if the photo was taken at an angle."
        )
    source = ", ".join(f"a line of {length:g} mm" for length in millimetres)
    return Calibration.from_mm_per_px(mean, source, max(deviation, _LINE_ERROR_PX / float(pixels.max())))


def _parse_length_mm(label: str) -> float:
    match = _LENGTH_PATTERN.fullmatch(_SCALE_LABEL_PATTERN.sub(r"\1", label.strip()))
    if not match or not (number := float(match[1].replace(",", "."))):
        raise CalibrationError(f"'{label}' has no length with a unit. Label the line as: scale 100 mm")
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", match[1]):
        raise CalibrationError(f"'{label}' may be in thousands or in thousandths. Write it as: scale 1000 mm")
    return number * MM_PER_UNIT[match[2].lower()]


def _measure_line_px(label: str, line: Outline | None) -> float:
    if line is None or line.kind != "line":
        raise CalibrationError(f"'{label}' is not a line. Draw it with labelme's Create Line.")
    return float(np.hypot(*np.diff(line.parts[0], axis=0).T).sum())
