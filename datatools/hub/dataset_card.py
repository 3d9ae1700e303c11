"""The dataset card: a README.md whose YAML front matter tells the Hub the files of each split."""

import re
from collections.abc import Iterable, Sequence

from datatools.core.dataset import Dataset
from datatools.core.statistics import compute_statistics
from datatools.hub.shards import map_hub_splits
from datatools.io.yaml_files import dump_yaml

_COLUMNS_TABLE = """\
| Column | Content |
|---|---|
| `image`, `width`, `height` | The upright picture, without metadata, and its size in pixels |
| `objects.bbox` | Box format **xywh**: `[left, top, width, height]` in pixels |
| `objects.category` | The class |
| `objects.outline` | JSON, `[kind, parts, ...]`: the drawn shape, in pixels; null for a box |
| `objects.guess` | A model's score if nobody has checked the object; otherwise null |
| `origin` | The photo's name within the folder that it was labelled in |
| `variant` | Null for a photo; for a tile or variant, JSON with its `parent` photo and parameters |
"""


def render_dataset_card(dataset: Dataset, repo_id: str, existing_metadata: dict[str, object]) -> bytes:
    """`existing_metadata` is the previous card's front matter, such as the licence, to preserve."""
    splits, counts = map_hub_splits(dataset), compute_statistics(dataset.names, dataset.samples)
    files = [{"split": name, "path": f"data/{name}-*.parquet"} for name in splits.values()]
    front_matter = {
        "task_categories": ["object-detection"],
        **{key: value for key, value in existing_metadata.items() if key != "dataset_info"},
        "configs": [{"config_name": "default", "data_files": files}],
    }
    split_table = _render_table(
        ("Split", "Photos", "Images, with variants and tiles", "Without objects", "Boxes"),
        ((splits[s], c.photos, c.images, c.backgrounds, c.boxes) for s, c in counts.splits.items()),
    )
    class_table = _render_table(
        ("Id", "Class", *(f"Boxes in {name}" for name in splits.values())),
        ((n, c.name, *map(c.boxes.get, splits)) for n, c in enumerate(counts.classes)),
    )
    return (
        f"---\n{dump_yaml(front_matter).decode()}---\n\n# {_format_text(repo_id)}\n\n"
        f"An object detection dataset. Read it with `datatools pull {repo_id}` or"
        f' `datasets.load_dataset("{repo_id}")`. If you split it again, keep each variant with its'
        f" photo.\n\n## Statistics\n\n{split_table}\n{class_table}\n## Columns\n\n{_COLUMNS_TABLE}"
    ).encode()


def _render_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *(list(map(_format_text, row)) for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _format_text(value: object) -> str:
    """Format a value as Markdown text, escaping markup because class names are user input."""
    if isinstance(value, int):
        return f"{value:,}"
    return re.sub(r"[^\w ,/-]|(?<![^\W_])_|_(?![^\W_])", lambda match: f"&#{ord(match[0])};", str(value))
