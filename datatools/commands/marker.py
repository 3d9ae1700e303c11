"""`marker`: write a PDF of ArUco markers that prints at true size."""

import io
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from datatools.core.display import Displayable
from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.io.files import StrPath, write_atomically
from datatools.measurement.aruco import MARKER_CELLS, render_marker

PAPER_SIZES = {"a4": (210, 297), "a3": (297, 420), "letter": (215.9, 279.4)}  # in millimetres
_DOTS_PER_MM = 20
_MARGIN_MM, _FOOTER_MM, _CAPTION_MM = 10, 24, 8
_MIN_SIZE_MM, _MAX_MARKERS = 10, 50
_RULER_MM = 100


@dataclass(frozen=True)
class MarkerSheet(Displayable):
    file: Path
    size_mm: float
    ids: list[int]
    pages: int
    findings: list[Finding] = field(default_factory=list)


def marker(out: StrPath = "markers.pdf", *, size: float = 100, count: int = 4, paper: str = "a4") -> MarkerSheet:
    """Write `count` markers with ids from 0, whose black squares are `size` millimetres wide."""
    out = Path(out)
    if out.suffix.lower() != ".pdf":
        raise UsageError(f"{out} must end in .pdf, the format that preserves the print size.")
    if paper.lower() not in PAPER_SIZES:
        raise UsageError(f"--paper takes {', '.join(PAPER_SIZES)}, not '{paper}'.")
    if not 1 <= count <= _MAX_MARKERS:
        raise UsageError(f"--count takes 1 to {_MAX_MARKERS}, not {count}.")
    width, height = PAPER_SIZES[paper.lower()]
    max_size = int((width - 2 * _MARGIN_MM) * MARKER_CELLS / (MARKER_CELLS + 2))
    if not _MIN_SIZE_MM <= size <= max_size:
        raise UsageError(f"--size takes {_MIN_SIZE_MM} to {max_size} mm on {paper}, not {size:g}.")

    card_size = size * (MARKER_CELLS + 2) / MARKER_CELLS  # includes the white quiet zone that detection needs
    columns = int((width - 2 * _MARGIN_MM) // card_size)
    rows = int((height - _MARGIN_MM - _FOOTER_MM) // (card_size + _CAPTION_MM))
    pages = []
    for marker_id in range(count):
        row, column = divmod(marker_id % (rows * columns), columns)
        if row == column == 0:
            pages.append(_create_page(width, height, size))
        left = (width - columns * card_size) / 2 + column * card_size
        _draw_card(pages[-1], marker_id, size, left, _MARGIN_MM + row * (card_size + _CAPTION_MM))
    buffer = io.BytesIO()
    options = {"resolution": _DOTS_PER_MM * 25.4, "title": f"Markers of {size:g} mm"}
    pages[0].save(buffer, "PDF", save_all=True, append_images=pages[1:], **options)
    write_atomically(out, buffer.getvalue())
    return MarkerSheet(out, size, list(range(count)), len(pages))


def _to_dots(*millimetres: float) -> list[int]:
    return [round(value * _DOTS_PER_MM) for value in millimetres]


def _draw_text(draw: ImageDraw.ImageDraw, x: float, y: float, text: str, height: float = 3.2) -> None:
    font = ImageFont.load_default(height * _DOTS_PER_MM)
    draw.text((x * _DOTS_PER_MM, y * _DOTS_PER_MM), text, 0, font, anchor="mm")


def _create_page(width: float, height: float, size: float) -> Image.Image:
    page = Image.new("1", (round(width * _DOTS_PER_MM), round(height * _DOTS_PER_MM)), 1)
    draw, left, y = ImageDraw.Draw(page), (width - _RULER_MM) / 2, height - _FOOTER_MM + 5
    draw.line(_to_dots(left, y, left + _RULER_MM, y), 0, 4)
    for x in range(0, _RULER_MM + 1, 10):
        draw.line(_to_dots(left + x, y - (1.5 if x % 50 else 3), left + x, y), 0, 4)
    advice = f"Print at actual size (100%): this ruler is then {_RULER_MM} mm long. Keep the white rims."
    _draw_text(draw, width / 2, y + 4, advice)
    _draw_text(draw, width / 2, y + 8.5, f"datatools inspect ... --marker {size:g}")
    return page


def _draw_card(page: Image.Image, marker_id: int, size: float, left: float, top: float) -> None:
    draw, cell = ImageDraw.Draw(page), size / MARKER_CELLS
    right, bottom = left + size + 2 * cell, top + size + 2 * cell
    x, y, side = _to_dots(left + cell, top + cell, size)
    square = Image.fromarray(render_marker(marker_id)).resize((side, side), Image.Resampling.NEAREST)
    page.paste(square.convert("1"), (x, y))
    draw.rectangle(_to_dots(left, top, right, bottom + _CAPTION_MM), outline=0, width=1)  # cut line
    # Two ticks indicate the origin corner.
    draw.line(_to_dots(left, top + cell, left + cell / 3, top + cell), 0, 4)
    draw.line(_to_dots(left + cell, top, left + cell, top + cell / 3), 0, 4)
    caption = f"id {marker_id}, {size:g} mm"
    _draw_text(draw, (left + right) / 2, bottom + _CAPTION_MM / 2 - 1, caption, min(4, size / 5.5))
