"""Synthetic precast slabs with the MBAV paper's five classes, saved as labelme files."""

from functools import partial
from pathlib import Path

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from datatools.io import images
from datatools.runtime.parallel import parallel_map

WIDTH, HEIGHT = 512, 384
_COLUMNS, _ROWS = 4, 3  # Each part has its own grid cells, so none occludes another.
_MARGIN_PX = 24

Colour = tuple[int, int, int]  # blue, green, red
Points = NDArray[np.float64]
Parts = list[tuple[str, Points]]  # the class and the outline of each


def draw_slabs(directory: Path, count: int, seed: int = 0, *, labelled: bool = True) -> None:
    """Write `count` photos, each with its labelme file if `labelled`."""
    directory.mkdir(parents=True, exist_ok=True)
    list(parallel_map(partial(_save_slab, directory.resolve(), seed, labelled), range(count), "Drawing"))


def _save_slab(directory: Path, seed: int, labelled: bool, index: int) -> None:
    slab = Slab(np.random.default_rng([seed, index]))
    save_photo(directory / f"slab_{index:03d}.jpg", slab.pixels, slab.parts if labelled else None)


def save_photo(photo: Path, pixels: images.Pixels, parts: Parts | None) -> None:
    """Write the image, and its labelme file unless `parts` is None."""
    photo.write_bytes(images.encode_image(pixels, photo.suffix, 90))
    if parts is None:
        return
    polygon: dict[str, object] = {"shape_type": "polygon", "group_id": None, "flags": {}}
    document: dict[str, object] = {
        "version": "5.3.1",
        "flags": {},
        "shapes": [{"label": name, "points": outline.tolist(), **polygon} for name, outline in parts],
        "imagePath": photo.name,
        "imageData": None,
        "imageHeight": pixels.shape[0],
        "imageWidth": pixels.shape[1],
    }
    photo.with_suffix(".json").write_bytes(msgspec.json.format(msgspec.json.encode(document)))


class Slab:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.parts: Parts = []
        self.pixels = self._render_concrete()
        self.cell = np.array([WIDTH - 2 * _MARGIN_PX, HEIGHT - 2 * _MARGIN_PX]) / (_COLUMNS, _ROWS)
        truss_row, start = int(rng.integers(_ROWS)), int(rng.integers(2))
        length = int(rng.integers(2, _COLUMNS - start + 1))
        self._draw_truss(self._sample_centre(start + (length - 1) / 2, truss_row), length * self.cell[0] - 16)
        cells = [(column, row) for column in range(_COLUMNS) for row in range(_ROWS)]
        free_cells = [(c, r) for c, r in cells if r != truss_row or not start <= c < start + length]
        drawers = (self._draw_metal_box, self._draw_plastic_box, self._draw_hole, self._draw_rebar)
        order = rng.permutation(free_cells)
        for column, row in order[: rng.integers(4, 8)]:
            drawers[rng.choice(len(drawers), p=(0.18, 0.25, 0.22, 0.35))](self._sample_centre(column, row))
        self.empty_position = self._sample_centre(*order[-1])

    def _render_concrete(self) -> images.Pixels:
        grey = np.full((HEIGHT, WIDTH), self.rng.uniform(125, 165))
        for cell_size, sigma in ((96, 8), (24, 4), (6, 4), (1, 5)):
            noise = self.rng.normal(0, sigma, (HEIGHT // cell_size, WIDTH // cell_size))
            grey += cv2.resize(noise, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
        return (grey[..., None] + self.rng.normal((-3, 0, 3), 2)).clip(0, 255).astype(np.uint8)

    def _sample_centre(self, column: float, row: float) -> Points:
        jitter = self.rng.uniform(-14, 14, 2)
        return np.asarray(_MARGIN_PX + (np.array([column, row]) + 0.5) * self.cell + jitter)

    def _sample_rectangle(self, centre: Points, width: float, height: float, max_angle: float) -> Points:
        rectangle = (tuple(centre), (width, height), self.rng.uniform(-max_angle, max_angle))
        return np.asarray(cv2.boxPoints(rectangle), float)

    def _sample_polygon(self, centre: Points, radius: float, vertex_count: int) -> Points:
        angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False) + self.rng.uniform(0, 1)
        return np.asarray(centre + radius * np.column_stack((np.cos(angles), np.sin(angles))))

    def _fill_polygon(self, points: Points, colour: Colour) -> None:
        shade = (np.array(colour) + self.rng.normal(0, 6)).tolist()
        cv2.fillPoly(self.pixels, [np.rint(points).astype(np.int32)], shade, cv2.LINE_AA)

    def _draw_polyline(self, points: Points, colour: Colour, width: int) -> None:
        path = np.rint(points).astype(np.int32)
        cv2.polylines(self.pixels, [path], False, colour, width, cv2.LINE_AA)

    def _add_label(self, name: str, points: Points) -> None:
        self.parts.append((name, points.clip(0, (WIDTH, HEIGHT)).round(1)))

    def _draw_metal_box(self, centre: Points) -> None:
        side = self.rng.uniform(48, 68)
        outline = self._sample_rectangle(centre, side, side, 12)
        self._fill_polygon(outline, (228, 222, 214))
        self._fill_polygon(centre + (outline - centre) * 0.7, (120, 108, 98))
        self._fill_polygon(self._sample_polygon(centre, side / 7, 12), (215, 210, 205))
        self._add_label("metal_junction_box", outline)

    def _draw_plastic_box(self, centre: Points) -> None:
        outline = self._sample_polygon(centre, self.rng.uniform(27, 38), 8)
        self._fill_polygon(outline, (45, 60, 205))
        self._fill_polygon(centre + (outline - centre) * 0.68, (30, 36, 135))
        self._add_label("plastic_junction_box", outline)

    def _draw_hole(self, centre: Points) -> None:
        outline = self._sample_polygon(centre, self.rng.uniform(22, 36), 20)
        self._fill_polygon(outline, (84, 86, 90))
        self._fill_polygon(centre + 2 + (outline - centre) * 0.8, (26, 27, 30))
        self._add_label("reserved_hole", outline)

    def _draw_rebar(self, centre: Points) -> None:
        bar = self._sample_rectangle(centre, self.rng.uniform(16, 22), self.rng.uniform(66, 84), 14)
        self._fill_polygon(bar, (38, 70, 118))
        a, b, c, d = bar if np.hypot(*(bar[0] - bar[1])) > 40 else np.roll(bar, 1, axis=0)
        for fraction in np.linspace(0.08, 0.92, 8):
            self._draw_polyline(np.array([a + (b - a) * fraction, d + (c - d) * fraction]), (24, 42, 74), 2)
        self._add_label("rebar", bar)

    def _draw_truss(self, centre: Points, length: float) -> None:
        height = self.rng.uniform(40, 54)
        xs = centre[0] + np.linspace(-length / 2, length / 2, int(length / 26))
        slope = self.rng.uniform(-0.03, 0.03) * (xs - centre[0])
        top, bottom = (np.column_stack((xs, centre[1] + slope + s * height / 2)) for s in (-1, 1))
        web = np.where(np.arange(len(xs))[:, None] % 2, top, bottom)
        for path, width in ((web, 4), (top, 6), (bottom, 6)):
            self._draw_polyline(path, (62, 58, 56), width)
        corners = np.array([top[0], top[-1], bottom[-1], bottom[0]])
        self._add_label("truss_bar", corners + 3 * np.sign(corners - centre))
