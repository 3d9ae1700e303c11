"""A dataset whose samples render as annotated images in a notebook."""

from dataclasses import dataclass
from html import escape
from typing import Any

import msgspec

from datatools.core.dataset import Dataset, Sample
from datatools.core.outlines import Box, Outline, box_to_corners

_THUMBNAIL_SIDE = 720  # pixels
_MAX_CAPTIONS = 60  # more would hide the image


class NotebookSample(Sample, frozen=True, eq=False):
    """A sample that carries the class names for its captions."""

    names: tuple[str, ...] = ()

    def _repr_html_(self) -> str:
        from datatools.report.charts import get_colour
        from datatools.report.thumbnails import ThumbnailSpec, render_thumbnails  # needs OpenCV

        (thumbnail,) = render_thumbnails([ThumbnailSpec(self, side=_THUMBNAIL_SIDE)])
        if not thumbnail.source:
            return f"{super()._repr_html_()}The image file cannot be read."
        scale, scores, elements = thumbnail.width / self.width, self.objects.confidences, []
        for row, (box, outline) in enumerate(self.objects.list_shapes()):
            class_id = self.objects.classes[row]
            label = escape(self.names[class_id] + (f" {scores[row]:.2f}" if scores else ""))
            elements.append(
                f'<path d="{_build_svg_path(box, outline, scale)}" stroke="{get_colour(class_id)}"'
                f' stroke-width="2" fill="{get_colour(class_id)}" fill-opacity="0.1"'
                f' fill-rule="evenodd"><title>{label}</title></path>'
            )
            if len(self.objects) <= _MAX_CAPTIONS:
                x, y = min(box[0] * scale + 2, thumbnail.width - 40), max(box[1] * scale - 4, 12)
                elements.append(
                    f'<text x="{x:.0f}" y="{y:.0f}" font-size="12" font-family="sans-serif"'
                    f' fill="white" stroke="black" stroke-width="3" paint-order="stroke"'
                    f' stroke-linejoin="round">{label}</text>'
                )
        size = f'width="{thumbnail.width}" height="{thumbnail.height}"'
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><svg {size} style="max-width:100%;'
            f'height:auto" viewBox="0 0 {thumbnail.width} {thumbnail.height}">'
            f'<image {size} href="{thumbnail.source}"/>{"".join(elements)}</svg>'
            f"<div>{escape(self.name)}, {self.width} × {self.height} px, {self.split}</div></div>"
        )


@dataclass(frozen=True, eq=False)
class NotebookDataset(Dataset):
    def _wrap_sample(self, sample: Sample) -> Sample:
        fields: dict[str, Any] = {**msgspec.structs.asdict(sample), "names": self.names}
        return NotebookSample(**fields)


def _build_svg_path(box: Box, outline: Outline | None, scale: float) -> str:
    rings = [box_to_corners(box)]
    if outline:
        from datatools.core.geometry import build_region, region_to_outline  # needs shapely

        if polygon := region_to_outline(build_region(box, outline)):
            rings = [*polygon.parts, *(hole for holes in polygon.holes for hole in holes)]
    return "".join(f"M{' '.join(f'{x * scale:.1f},{y * scale:.1f}' for x, y in ring)}Z" for ring in rings)
