"""Size-bounded text and HTML representations of records."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import fields, is_dataclass
from itertools import islice
from os import PathLike, fspath
from typing import Any

from datatools.core.findings import SEVERITIES, Finding, sort_by_severity
from datatools.core.text import pluralize

_MAX_LINE_LENGTH, _MAX_VALUE_LENGTH = 100, 180  # characters
_MAX_DEPTH = 3
_MAX_ROWS, _MAX_COLUMNS = 10, 8
_CELL_STYLE = 'style="text-align:left;vertical-align:top"'


class Displayable:
    """Base class that provides a compact `repr` and an HTML table for notebooks."""

    __slots__ = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__repr__ = _format_record  # type: ignore[method-assign,assignment]  # or dataclass adds one

    def _get_display_fields(self) -> Mapping[str, object]:
        """Return the values to display, by name. The default is all fields."""
        return _get_declared_fields(self) or {}

    def _repr_html_(self) -> str:
        rows = (([name], [_render_value(value)]) for name, value in self._get_display_fields().items())
        return f"<b>{type(self).__name__}</b>{_render_table(rows)}"


def _format_record(record: Displayable) -> str:
    parts = [f"{name}={_format_brief(value)}" for name, value in record._get_display_fields().items()]
    if len(line := f"{type(record).__name__}({', '.join(parts)})") <= _MAX_LINE_LENGTH:
        return line
    return "\n    ".join((f"{type(record).__name__}(", *(f"{part}," for part in parts))) + "\n)"


def _format_brief(value: object) -> str:
    """Format `value` at the greatest nesting depth that fits `_MAX_VALUE_LENGTH`."""
    texts = (_format_value(value, depth) for depth in range(_MAX_DEPTH, -1, -1))
    return (
        next((t for t in texts if len(t) <= _MAX_VALUE_LENGTH), None)
        or f"{_format_value(value, 0)[:_MAX_VALUE_LENGTH]}..."
    )


def _format_value(value: object, depth: int) -> str:
    if _is_findings(value):
        counts = Counter(finding.severity for finding in _as_sequence(value) or ())
        totals = (pluralize(counts[level], level) for level in SEVERITIES if counts[level])
        return f"[{', '.join(totals)}]"
    if (parts := _get_record_fields(value)) is not None:
        inner = (f"{name}={_format_value(part, depth - 1)}" for name, part in parts.items())
        return f"{type(value).__name__}({', '.join(inner) if depth > 0 else '...'})"
    if isinstance(value, Mapping):
        inner = (f"{key!r}: {_format_value(part, depth - 1)}" for key, part in value.items())
        return f"{{{_join_items(inner, len(value), depth)}}}"
    if (items := _as_sequence(value)) is not None:
        texts = (_format_value(item, depth - 1) for item in items)
        return f"[{_join_items(texts, len(items), depth)}]"
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.1f}"
    return repr(fspath(value) if isinstance(value, PathLike) else value)


def _join_items(texts: Iterable[str], item_count: int, depth: int) -> str:
    return pluralize(item_count, "item") if item_count > _MAX_VALUE_LENGTH // 3 * (depth > 0) else ", ".join(texts)


def _render_value(value: object) -> str:
    if _is_findings(value):
        return _render_findings(_as_sequence(value) or ())
    entries = value if isinstance(value, Mapping) else _get_record_fields(value)
    items = list(entries.values()) if entries else _as_sequence(value) or ()
    head = items[:_MAX_ROWS]
    names = [[key] for key in islice(entries or (), _MAX_ROWS)] or [[]] * len(head)
    if len({type(item) for item in head}) == 1 and (columns := _get_record_fields(head[0])):
        header = [*[""] * bool(entries), *islice(columns, _MAX_COLUMNS)]
        cells = [[*map(_render_cell, islice((_get_record_fields(i) or {}).values(), _MAX_COLUMNS))] for i in head]
        return _render_table([(header, []), *zip(names, cells, strict=True)], len(items) - len(head))
    if entries:
        cells = [[_render_cell(item)] for item in head]
        return _render_table(zip(names, cells, strict=True), len(items) - len(head))
    return _render_cell(value)


def _render_findings(findings: Sequence[Finding]) -> str:
    """Render one row per kind, with its count and its first finding."""
    kinds: dict[tuple[str, str], list[Finding]] = {}
    for finding in sort_by_severity(findings):
        kinds.setdefault((finding.severity, finding.kind), []).append(finding)
    rows = [
        (
            [severity],
            [
                _render_cell(kind),
                _render_cell(len(group)),
                _escape_html(group[0].format_line(2)[: 3 * _MAX_VALUE_LENGTH]),
            ],
        )
        for (severity, kind), group in islice(kinds.items(), _MAX_ROWS)
    ]
    return _render_table([(["", "kind", "findings", "the first"], []), *rows], len(kinds) - len(rows))


def _render_table(rows: Iterable[tuple[Sequence[object], Sequence[str]]], omitted_count: int = 0) -> str:
    """Each of `rows` is (header values, cells). Only the cells are already HTML."""
    lines = [
        "".join(f"<th {_CELL_STYLE}>{_render_cell(heading)}</th>" for heading in headings)
        + "".join(f"<td {_CELL_STYLE}>{cell}</td>" for cell in cells)
        for headings, cells in rows
    ]
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    # The classes keep Jupyter from reading a dollar sign as the start of a formula.
    table = f'<table class="tex2jax_ignore mathjax_ignore" style="margin:0">{body}</table>'
    return table + f"and {omitted_count:,} more" * bool(omitted_count)


def _render_cell(value: object) -> str:
    is_text = isinstance(value, str | PathLike)
    return _escape_html(str(value)[: 3 * _MAX_VALUE_LENGTH] if is_text else _format_brief(value))


def _escape_html(text: str) -> str:
    from html import escape  # deferred: no command needs it

    return escape(text.encode(errors="backslashreplace").decode())


def _get_record_fields(value: object) -> Mapping[str, object] | None:
    """Return the fields to display, or None if `value` is not a record."""
    return value._get_display_fields() if isinstance(value, Displayable) else _get_declared_fields(value)


def _get_declared_fields(value: object) -> dict[str, object] | None:
    names = getattr(value, "__struct_fields__", ())
    if is_dataclass(value):
        names = [field.name for field in fields(value)]
    return {name: getattr(value, name) for name in names} or None


def _as_sequence(value: Any) -> Sequence[Any] | None:
    """Return `value` as a sequence, or None if it is not a collection."""
    if isinstance(value, Set):
        return list(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    return value if isinstance(value, Sequence) and not isinstance(value, str | bytes) else None


def _is_findings(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Finding)
