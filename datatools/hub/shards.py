"""Write a dataset as the Parquet shards that `load_dataset` and the Hub's viewer read."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from datatools.core.dataset import UNSPLIT, Dataset, Sample
from datatools.core.errors import FileError, ImageError
from datatools.core.settings import Settings
from datatools.formats.huggingface.reader import PushMetadata
from datatools.formats.huggingface.tables import PUSH_METADATA_KEY, datasets, pyarrow
from datatools.hub.metadata_removal import strip_metadata
from datatools.io.files import read_bytes
from datatools.runtime.parallel import parallel_map

MAX_SHARD_BYTES = 500 << 20
_ROW_GROUP_BYTES = 64 << 20
_ROW_GROUP_ROWS = 100  # the viewer reads a whole row group to show one page
_LOCAL_PATH = re.compile(r"^(/|\\|[A-Za-z]:|\.\./)")


def map_hub_splits(dataset: Dataset) -> dict[str, str]:
    """Map each split to its name on the Hub, where "all" is reserved."""
    unsplit = "train" if dataset.splits == (UNSPLIT,) else "unsplit"
    return {s: {"val": "validation", UNSPLIT: unsplit}.get(s, s) for s in dataset.splits}


def write_shards(dataset: Dataset, settings: Settings, directory: Path) -> list[Path]:
    schema = _build_features(dataset.names).arrow_schema
    metadata = msgspec.json.encode(PushMetadata("xywh", msgspec.structs.replace(settings, sources={})))
    schema = schema.with_metadata({**schema.metadata, PUSH_METADATA_KEY: metadata})
    paths = []
    for split, name in map_hub_splits(dataset).items():
        shards = list(_iter_batches(dataset.subset(split).samples, MAX_SHARD_BYTES, len(dataset.samples)))
        for index, samples in enumerate(shards):
            paths.append(directory / f"{name}-{index:05}-of-{len(shards):05}.parquet")
            rows = parallel_map(_build_row, samples, f"Packing {name}")
            with pyarrow.parquet.ParquetWriter(paths[-1], schema) as writer:
                for group in _iter_batches(samples, _ROW_GROUP_BYTES, _ROW_GROUP_ROWS):
                    writer.write_table(pyarrow.Table.from_pylist([next(rows) for _ in group], schema))
            next(rows, None)  # exhaust the generator, so that its pool closes
    return paths


def _build_features(names: Sequence[str]) -> Any:
    string, int32, float64 = (datasets.Value(kind) for kind in ("string", "int32", "float64"))
    objects = {
        "bbox": datasets.List(datasets.List(float64, length=4)),
        "category": datasets.List(datasets.ClassLabel(names=list(names))),
        "outline": datasets.List(string),
        "guess": datasets.List(float64),
    }
    columns = {"width": int32, "height": int32, "objects": objects, "origin": string, "variant": string}
    return datasets.Features({"image": datasets.Image(), **columns})


def _iter_batches(samples: Sequence[Sample], max_bytes: int, max_rows: int) -> Iterator[list[Sample]]:
    batch: list[Sample] = []
    batch_bytes = 0
    for sample in samples:
        size = sample.image.stat().st_size
        if batch and (batch_bytes + size > max_bytes or len(batch) == max_rows):
            yield batch
            batch, batch_bytes = [], 0
        batch.append(sample)
        batch_bytes += size
    yield batch


def _build_row(sample: Sample) -> dict[str, Any]:
    try:
        data, suffix = strip_metadata(read_bytes(sample.image), sample.image.suffix)
    except ImageError as error:
        raise FileError(sample.file, str(error)) from error
    xywh = np.hstack([sample.xyxy[:, :2], sample.xyxy[:, 2:] - sample.xyxy[:, :2]])
    return {
        "image": {"bytes": data, "path": sample.name + suffix},
        "width": sample.width,
        "height": sample.height,
        "objects": {
            "bbox": xywh.tolist(),
            "category": sample.class_ids.tolist(),
            "outline": [_encode_json(outline) for outline in sample.outlines()],
            "guess": list(sample.objects.confidences or [None] * len(sample.objects)),
        },
        "origin": None if _LOCAL_PATH.match(sample.origin) else sample.origin or None,
        "variant": _encode_json(sample.variant),
    }


def _encode_json(value: object) -> str | None:
    return None if value is None else msgspec.json.encode(value).decode()
