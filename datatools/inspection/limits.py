"""Parse upper limits on object sizes, and check a part's photos against them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from datatools.core.errors import UsageError
from datatools.core.outlines import box_to_corners
from datatools.inspection.results import AnalysedPhoto, Observation, Reason, Verdict
from datatools.inspection.schedule import normalize_class_name
from datatools.measurement.sizes import Quantity

_DIMENSIONS = ("length", "width", "max_width", "area")
_MIN_LIMIT_PX = 1  # that a limit must span, for an object of that size to be measurable
_MAX_BLUR_PX = 10  # larger estimates are indistinguishable from a textureless surface


@dataclass(frozen=True)
class Limit:
    name: str  # of the class
    size: str  # one of _DIMENSIONS
    maximum: float

    @property
    def unit(self) -> str:
        return "mm²" if self.size == "area" else "mm"

    def __str__(self) -> str:
        return f"{self.name} {self.size.replace('_', ' ')} at most {self.maximum:g} {self.unit}"


def parse_limits(limits: Mapping[str, float]) -> list[Limit]:
    parsed = []
    for key, maximum in limits.items():
        name, _, size = key.rpartition(".")
        size = size.removesuffix("_mm").removesuffix("_mm2")
        if not name or size not in _DIMENSIONS or not 0 <= maximum < np.inf:
            raise UsageError(
                f"--limit {key}={maximum:g} is invalid. Expected CLASS.SIZE=MM with"
                " MM of 0 or more,"
                f" such as crack.max_width=0.3. The sizes are {', '.join(_DIMENSIONS)}."
            )
        parsed.append(Limit(name, size, maximum))
    return parsed


def format_quantity(quantity: Quantity) -> str:
    """Format as '0.42 ± 0.09', with the precision that the error justifies."""
    digits = max(1 - int(np.floor(np.log10(max(quantity.error, 1e-4) * 4))), 0)
    return f"{quantity.value:,.{digits}f} ± {quantity.error:,.{digits}f}"


def check_limit(limit: Limit, photos: Sequence[AnalysedPhoto]) -> Iterator[tuple[Reason, Observation | None]]:
    """Yield every reason not to pass: first by object, largest first, then by photo."""
    observations = [
        observation
        for photo in photos
        if photo.scale
        for observation in photo.observations
        if normalize_class_name(observation.name) == normalize_class_name(limit.name)
    ]
    for observation in sorted(observations, key=lambda s: _get_quantity(s, limit) or (0, 0), reverse=True):
        if reason := _check_object(limit, observation):
            yield reason, observation
    for photo in photos:
        if reason := _check_photo(limit, photo):
            yield reason, None


def _get_quantity(observation: Observation, limit: Limit) -> Quantity | None:
    return getattr(observation.measured.mm, limit.size, None)


def _check_object(limit: Limit, observation: Observation) -> Reason | None:
    measured, size = observation.measured, _get_quantity(observation, limit)
    subject = f"{observation.name} {limit.size.replace('_', ' ')}"
    if measured.mm is None:
        return Reason("review", "no scale", f"{observation} lies beyond the markers' surface")
    # A crack's box gives no width or area, and only a lower bound on its length.
    if size is None or (measured.is_crack and measured.basis == "box" and limit.size != "length"):
        cause = "has a box only" if measured.basis == "box" else "shows no dark line"
        return Reason("review", "not measured", f"{subject}, as {observation} {cause}")

    box_only = ", from a box only" * (measured.basis == "box")
    detail = f"{subject} {format_quantity(size)} {limit.unit}, limit {limit.maximum:g} ({observation}{box_only})"
    is_width = limit.size in ("width", "max_width")
    # An outline around a crack overestimates its width.
    is_upper_bound = measured.is_crack and is_width and measured.basis == "outline"
    if size.value - size.error > limit.maximum:
        verdict: Verdict = "fail" if observation.is_confident and not is_upper_bound else "review"
        kind = "not measured" if is_upper_bound else "over a limit" if observation.is_confident else "unsure detection"
        return Reason(verdict, kind, detail + ", from the outline only" * is_upper_bound)
    if size.value + size.error > limit.maximum:
        if size.error > limit.maximum / 2:
            return Reason("review", "poor photo", f"too coarse or blurred to tell: {detail}")
        return Reason("review", "near a limit", detail)
    # The object may be as long as the diagonal of its box.
    diagonal = np.hypot(measured.mm.length.value, (measured.mm.width or (0,))[0])
    may_be_longer = limit.size == "length" and diagonal + size.error > limit.maximum
    if measured.basis == "box" and (measured.is_crack or may_be_longer):
        return Reason("review", "not measured", f"{subject}, as {observation} has a box only")
    if measured.is_partly_visible and is_width:
        return Reason("review", "not measured", f"{subject}, as {observation} is only partly visible")
    if measured.is_truncated and not (is_width and measured.is_crack):
        return Reason("review", "not measured", f"{subject}, as {observation} runs out of the photo")
    return None


def _check_photo(limit: Limit, photo: AnalysedPhoto) -> Reason | None:
    """Check that resolution and sharpness suffice to detect an object as small as the limit."""
    name = photo.photo.name
    if photo.photo.path is None:
        return None
    if photo.scale is None:
        return Reason("review", "no scale", name)
    side = limit.maximum**0.5 if limit.size == "area" else limit.maximum
    if not side:  # a limit of 0 only forbids the class
        return None
    image_corners = np.array(box_to_corners((0, 0, *photo.size)), np.float64)
    mm_per_px = (
        max(map(photo.scale.compute_mm_per_px, image_corners)) if photo.scale.is_valid_at(image_corners) else np.inf
    )
    limit_text = f"for a limit of {limit.maximum:g} {limit.unit}"
    if side < _MIN_LIMIT_PX * mm_per_px:
        resolution_text = f" at {mm_per_px:.2g} mm per pixel" * bool(np.isfinite(mm_per_px))
        return Reason("review", "poor photo", f"{name} is too coarse{resolution_text} {limit_text}")
    if side < min(photo.blur, _MAX_BLUR_PX) * mm_per_px:
        return Reason("review", "poor photo", f"{name} is too blurred {limit_text}")
    return None
