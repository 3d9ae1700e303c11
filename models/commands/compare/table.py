"""What `compare` returns, and its table for the terminal, Markdown and spreadsheets."""

import re
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from datatools.core.display import Displayable
from datatools.core.findings import Finding
from datatools.io.csv_writer import write_csv
from datatools.io.files import write_atomically
from datatools.models.commands.compare.aggregation import Row
from datatools.models.commands.compare.costs import Costs
from datatools.models.evaluation.evaluator import BoxScores, Scores, Table
from datatools.models.evaluation.metrics import METRICS
from datatools.models.evaluation.segmentation.evaluator import PixelScores
from datatools.models.nets.papers import PublishedMetrics


@dataclass(frozen=True)
class Comparison(Displayable):
    rows: list[Row]
    task: str  # detect or segment
    split: str
    images: int
    scenes: int
    labels: dict[str, int]  # label count of each class that has any
    conclusions: list[str]  # a sentence for each row after the first
    conditions: str
    paper: str | None  # the title of the table that `published` figures come from
    markdown: Path
    csv: Path
    report: Path
    findings: list[Finding]

    @property
    def kind(self) -> type[Scores]:
        return PixelScores if self.task == "segment" else BoxScores

    def table(self) -> Table:
        """Each row is followed by the paper's figures for it, if there are any."""
        titles, compared = self.kind.titles, self.kind.compared
        header = ["Model", *titles.values(), *(f"Δ {titles[key]}" for key in compared)]
        lines: list[list[object]] = []
        for row in self.rows:
            cells = [*row.metrics.values(), *(row.differences.get(key, "") for key in compared)]
            costs = [""] * 4
            if cost := row.costs:
                costs = [f"{cost.params:,}", f"{cost.gflops:.1f}"]
                costs += [f"{cost.file_bytes / 1e6:.1f}", f"{cost.latency_ms:.1f}"]
            lines.append([row.model, *cells, *costs])
            if row.published:
                lines.append([f"{row.model}, published", *self._format_published(row.published)])
        return [*header, "Parameters", "GFLOPs", "MB", "ms"], lines

    def class_table(self, row: Row) -> Table:
        """Return the per-class scores of `row`, and their differences from the baseline's."""
        titles, keys = self.kind.titles, dict.fromkeys(("f1", *self.kind.compared))
        header = [row.model, "Labels"]
        header += [title for key in keys for title in (titles[key], f"Δ {titles[key]}")]
        lines: list[list[object]] = []
        for name, class_row in row.classes.items():
            cells = [cell for key in keys for cell in (class_row.metrics[key], class_row.differences[key])]
            lines.append([name, self.labels[name], *cells])
        return header, lines

    def _format_published(self, paper: PublishedMetrics) -> list[str]:
        figures, baseline = asdict(paper), self.rows[0].published
        scores = ["" if figures[key] is None else f"{figures[key]:.3f}" for key in METRICS]
        deltas = [
            f"{figures[key] - getattr(baseline, key):+.3f}" if figures[key] and paper != baseline else ""
            for key in BoxScores.compared
        ]
        return [*scores, *deltas, f"{paper.params:,}", f"{paper.gflops:.1f}", "", ""]

    def write_tables(self) -> None:
        parts = [_format_markdown(*self.table()), _escape_markdown(self.conditions)]
        parts += [_format_markdown(*self.class_table(row)) for row in self.rows[1:]]
        parts += map(_escape_markdown, self.conclusions)
        write_atomically(self.markdown, ("\n\n".join(parts) + "\n").encode())
        records = [self._to_record(row) for row in self.rows]
        write_csv(self.csv, [list(records[0]), *(list(record.values()) for record in records)])

    def _to_record(self, row: Row) -> dict[str, object]:
        """Flatten `row` to one value per CSV column."""
        record: dict[str, object] = {"model": row.model, "seeds": len(row.files)}
        for key, statistics in row.metrics.items():
            delta = row.differences.get(key)
            record |= {key: statistics.mean, f"{key}_sd": statistics.sd, f"{key}_diff": delta and delta.value}
            record |= {f"{key}_diff_low": delta and delta.low, f"{key}_diff_high": delta and delta.high}
        record["verdict"] = row.verdict
        record |= {f.name: getattr(row.costs, f.name, None) for f in fields(Costs)}
        if self.paper:
            names = [field.name for field in fields(PublishedMetrics)]
            record |= {f"published_{name}": getattr(row.published, name, None) for name in names}
        return {key: round(v, 5) if isinstance(v, float) else v for key, v in record.items()}


def _format_markdown(header: list[str], lines: list[list[object]]) -> str:
    cells = [header, *(list(map(str, line)) for line in lines)]
    top, *rest = ([_escape_markdown(name), *figures] for name, *figures in cells)
    rule = [":--", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(line)} |" for line in (top, rule, *rest))


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~]", r"\\\g<0>", " ".join(text.split()))
