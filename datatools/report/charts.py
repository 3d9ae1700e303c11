"""Inline SVG charts. Labels are escaped text, so they display in any script and cannot execute."""

import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from markupsafe import Markup, escape
from numpy.typing import ArrayLike

COLOURS = (
    *("#2f6fb2", "#e08a1e", "#2e9469", "#c8453f", "#8560b5", "#1d9db0"),
    *("#c9589b", "#8a8f1f", "#94603c", "#5f6f86"),
)
_WIDTH, _HEIGHT = 360, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 14, 10, 40
_CHARACTER_WIDTH = 6.2  # mean width of a Latin letter in a label
_MAX_LABEL_LENGTH = 22  # in Latin letters


def get_colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def render_line_chart(
    series: Mapping[str, tuple[ArrayLike, ArrayLike]], x_label: str, y_label: str, *, y_max: float | None = None
) -> Markup:
    """Plot one (xs, ys) line for each entry of `series`. The y axis starts at 0."""
    lines = {name: np.array(xy, float).T for name, xy in series.items()}
    lines = {name: xy[np.isfinite(xy).all(axis=1)] for name, xy in lines.items()}
    points = np.concatenate([np.empty((0, 2)), *lines.values()])
    x_ticks = _compute_ticks(points[:, 0].max(initial=0))
    y_ticks = _compute_ticks(y_max or points[:, 1].max(initial=0))
    scale = (_WIDTH - _LEFT - _RIGHT) / x_ticks[-1], (_TOP + _BOTTOM - _HEIGHT) / y_ticks[-1]
    parts = _render_axes([(x / x_ticks[-1], f"{x:,g}") for x in x_ticks], y_ticks, x_label, y_label)
    for index, (name, xy) in enumerate(lines.items()):
        coordinates = xy * scale + (_LEFT, _HEIGHT - _BOTTOM)
        # The first point is repeated so that a line of one point shows as a dot.
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in (*coordinates[:1], *coordinates))
        parts.append(_render_tag("polyline", _render_tag("title", name), points=path, stroke=get_colour(index)))
    return _render_svg(parts, _WIDTH, _HEIGHT, f"{y_label} by {x_label}") + render_legend(lines)


def render_histogram(labels: Sequence[str], values: Sequence[int], x_label: str, y_label: str) -> Markup:
    """Plot `values` as columns, with the bins named by `labels`."""
    y_ticks = _compute_ticks(max([*values, 4]), integer=True)
    step = (_WIDTH - _LEFT - _RIGHT) / max(len(values), 1)
    tick_stride = math.ceil((max(map(len, labels), default=1) + 1) * _CHARACTER_WIDTH / step)
    x_ticks = [((i + 0.5) / len(labels), label) for i, label in enumerate(labels)][::tick_stride]
    parts = _render_axes(x_ticks, y_ticks, x_label, y_label)
    for index, (label, value) in enumerate(zip(labels, values, strict=True)):
        height = value / y_ticks[-1] * (_HEIGHT - _TOP - _BOTTOM)
        xywh = (_LEFT + index * step + 1, _HEIGHT - _BOTTOM - height, step - 2, height)
        parts.append(_render_rect(xywh, get_colour(0), f"{label}: {value:,}"))
    return _render_svg(parts, _WIDTH, _HEIGHT, f"{y_label} by {x_label}")


def render_bar_chart(labels: Sequence[str], series: Mapping[str, Sequence[float]]) -> Markup:
    """Plot one horizontal bar per label, with `series` stacked."""
    left, row_height = _measure_label_width(labels) + 8, 22
    totals = [sum(values) for values in zip(*series.values(), strict=True)]
    scale = (_WIDTH - left - 56) / (max(totals, default=0) or 1)
    parts = []
    for index, (label, total) in enumerate(zip(labels, totals, strict=False)):
        x, y = left, index * row_height
        parts.append(_render_text(label, left - 8, y + 15, "end"))
        for series_index, (name, values) in enumerate(series.items()):
            width = values[index] * scale
            title = f"{label}, {name}: {_format_number(values[index])}"
            parts.append(_render_rect((x, y + 3, width, row_height - 6), get_colour(series_index), title))
            x += width
        parts.append(_render_text(_format_number(total), x + 5, y + 15, "start"))
    return _render_svg(parts, _WIDTH, row_height * max(len(labels), 1), "Bar chart") + render_legend(series)


def render_interval_chart(rows: Sequence[tuple[str, float, float | None, float | None]]) -> Markup:
    """Plot (label, change, low, high) rows as points with their confidence intervals."""
    left, step = _measure_label_width([label for label, *_ in rows]) + 8, 22
    limit = _compute_ticks(max(abs(end or 0) for _, *ends in rows for end in ends))[-1]
    half, bottom = (_WIDTH - left - _RIGHT) / 2, step * len(rows)

    def to_x(value: float) -> float:
        return left + half * (1 + value / limit)

    parts = []
    for tick in (-limit, -limit / 2, 0, limit / 2, limit):
        parts.append(_render_tag("line", x1=to_x(tick), x2=to_x(tick), y1=0, y2=bottom))
        parts.append(_render_text(f"{tick:+g}" if tick else "0", to_x(tick), bottom + 14, "middle"))
    parts.append(_render_rect((to_x(0) - 0.5, 0, 1, bottom), get_colour(9), ""))
    for index, (label, value, low, high) in enumerate(rows):
        y, fill = ((index + 0.5) * step, get_colour(2 if (low or 0) > 0 else 3 if (high or 0) < 0 else 9))
        parts.append(_render_text(label, left - 8, y + 4, "end"))
        if low is not None and high is not None:
            parts.append(_render_rect((to_x(low), y - 1, to_x(high) - to_x(low), 2), fill, ""))
        title = _render_tag("title", f"{label}: {value:+.3f}")
        parts.append(_render_tag("circle", title, cx=to_x(value), cy=y, r=4, fill=fill))
    return _render_svg(parts, _WIDTH, bottom + 20, "Changes with their intervals")


def render_heat_map(
    values: ArrayLike,
    row_labels: Sequence[str] = (),
    column_labels: Sequence[str] = (),
    *,
    x_label: str = "",
    y_label: str = "",
) -> Markup:
    """Plot a matrix, darker for larger values. With row labels, cells also show their values."""
    grid = np.asarray(values, float)
    cell = min(max(240 / max(*grid.shape, 1), 32 if row_labels else 0), 52)
    left = _measure_label_width(row_labels) + 8 + (18 if y_label else 0)
    top = _measure_label_width(column_labels) * 0.72 + (16 if column_labels else 0)
    right, bottom = left + cell * grid.shape[1], top + cell * grid.shape[0]
    parts = [_render_rect((left, top, right - left, bottom - top), "#f3f5f8", "")]
    strengths = np.sqrt(grid / (grid.max(initial=0) or 1))
    for i, j in np.argwhere(grid > 0):
        x, y, text = left + j * cell, top + i * cell, _format_number(grid[i, j])
        title = f"{row_labels[i]}, {column_labels[j]}: {text}" if row_labels else text
        fill = f"rgba(31,94,163,{0.08 + 0.92 * strengths[i, j]:.2f})"
        parts.append(_render_rect((x, y, cell, cell), fill, title))
        if row_labels:
            text_class = "light" if strengths[i, j] > 0.6 else "dark"
            parts.append(_render_text(text, x + cell / 2, y + cell / 2 + 4, "middle", class_=text_class))
    for i, name in enumerate(row_labels):
        parts.append(_render_text(name, left - 6, top + (i + 0.5) * cell + 4, "end"))
    for j, name in enumerate(column_labels):
        parts.append(_render_text(name, left + (j + 0.5) * cell, top - 6, "start", rotation=-45))
    parts.append(_render_text(x_label, (left + right) / 2, bottom + 16, "middle"))
    parts.append(_render_text(y_label, 12, (top + bottom) / 2, "middle", rotation=-90))
    return _render_svg(parts, right + max(top - cell, 8), bottom + (22 if x_label else 2), "Heat map")


def render_legend(names: Iterable[str]) -> Markup:
    keys = [
        _render_tag("span", _render_tag("i", style=f"background:{get_colour(index)}") + name)
        for index, name in enumerate(names)
    ]
    return _render_tag("p", Markup().join(keys), class_="legend") if len(keys) > 1 else Markup()


def _compute_ticks(max_value: float, *, integer: bool = False) -> list[float]:
    """Return round tick values from 0 to at least `max_value`."""
    max_value = max_value if max_value > 0 else 1
    power = 10.0 ** math.floor(math.log10(max_value / 5))
    step = next(m * power for m in (1, 2, 5, 10) if 5 * m * power >= max_value * 0.999)
    step = max(step, 1) if integer else step
    return [round(step * i, 12) for i in range(math.ceil(max_value / step - 1e-3) + 1)]


def _render_axes(
    x_ticks: Sequence[tuple[float, str]], y_ticks: Sequence[float], x_label: str, y_label: str
) -> list[Markup]:
    width, base = _WIDTH - _LEFT - _RIGHT, _HEIGHT - _BOTTOM
    parts = [
        _render_text(x_label, _LEFT + width / 2, _HEIGHT - 6, "middle"),
        _render_text(y_label, 10, (_TOP + base) / 2, "middle", rotation=-90),
        *(_render_text(label, _LEFT + fraction * width, base + 15, "middle") for fraction, label in x_ticks),
    ]
    for tick in y_ticks:
        y = base - tick / y_ticks[-1] * (base - _TOP)
        parts.append(_render_tag("line", x1=_LEFT, x2=_LEFT + width, y1=y, y2=y))
        parts.append(_render_text(_format_number(tick), _LEFT - 6, y + 4, "end"))
    return parts


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value % 1 == 0 or value >= 100 else f"{value:.3g}"


def _measure_text_width(label: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in label)


def _measure_label_width(labels: Sequence[str]) -> float:
    return min(max(map(_measure_text_width, labels), default=0), _MAX_LABEL_LENGTH) * _CHARACTER_WIDTH


def _render_text(label: str, x: float, y: float, anchor: str, rotation: int = 0, **attributes: str) -> Markup:
    content = escape(label)
    if (length := _measure_text_width(label)) > _MAX_LABEL_LENGTH and anchor != "middle":
        content = label[: len(label) * _MAX_LABEL_LENGTH // length - 1] + "…" + _render_tag("title", label)
    if rotation:
        attributes["transform"] = f"rotate({rotation} {x:.1f} {y:.1f})"
    return _render_tag("text", content, x=x, y=y, text_anchor=anchor, **attributes)


def _render_rect(xywh: tuple[float, float, float, float], fill: str, title: str) -> Markup:
    x, y, width, height = xywh
    return _render_tag("rect", _render_tag("title", title), x=x, y=y, width=width, height=height, fill=fill)


def _render_svg(parts: Iterable[Markup], width: float, height: float, title: str) -> Markup:
    frame = {"viewBox": f"0 0 {width:.0f} {height:.0f}", "style": f"max-width:{width * 1.2:.0f}px"}
    return _render_tag("svg", Markup().join(parts), class_="chart", role="img", aria_label=title, **frame)


def _render_tag(name: str, content: str = "", **attributes: str | float) -> Markup:
    serialized = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_format_attribute(value)}"' for key, value in attributes.items()
    )
    return Markup(f"<{name}{serialized}>{escape(content)}</{name}>")


def _format_attribute(value: str | float) -> str:
    return escape(value) if isinstance(value, str) else f"{value:.1f}"
