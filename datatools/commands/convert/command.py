"""The `convert` command."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from datatools.core.errors import UsageError
from datatools.formats import box_formats
from datatools.formats.shape_validation import normalize_class_name
from datatools.ingest.classes import read_classes
from datatools.ingest.options import IngestOptions
from datatools.ingest.sources import open_source
from datatools.io.files import StrPath
from datatools.merge.importer import import_source
from datatools.merge.result_cache import ResultCache
from datatools.merge.results import ConvertResult


def convert(
    source: StrPath,
    out: StrPath,
    *,
    to: str = "yolo",
    classes: StrPath | Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    merge_groups: bool | None = None,
    box_format: str | None = None,
    prune: bool = False,
    prefer: str | None = None,
    restore: bool = False,
    trust_guesses: bool = False,
) -> ConvertResult:
    """Convert labelled photos to a validated dataset in `out`, or update the existing one.

    `source` is a directory, an archive, a data.yaml or a COCO file, and is never modified.
    `classes` is a list or file of names in id order. `box_format` is the coordinate format of the
    source's boxes. The dataset stores it, `rename` and `merge_groups` for each source.

    `prune` removes photos that were deleted from the source. `prefer` ("source" or "dataset")
    resolves conflicts where a photo changed in both. `restore` recovers deleted images and corrupt
    label files. `trust_guesses` imports unreviewed pre-labels, for train only.
    """
    source, out = Path(source), Path(out)
    if source.resolve().is_relative_to(out.resolve()):
        raise UsageError(f"{out} is or contains the source. Choose another output directory.")
    renames = {normalize_class_name(old): normalize_class_name(new) for old, new in (rename or {}).items()}
    if not all(old and new for old, new in renames.items()):
        raise UsageError("--rename requires two names, as in --rename Bolt=bolt")
    if to != "yolo" and (prune or prefer or restore):
        raise UsageError(f"--prune, --prefer and --restore only update a dataset. Omit --to {to}.")
    class_names = None if classes is None else read_classes(classes)
    parsed_box_format = box_formats.parse_box_format(box_format)
    options = IngestOptions(
        class_names, renames, merge_groups, trust_guesses, prefer, prune, restore, box_format=parsed_box_format
    )
    result_cache = ResultCache(source, out, options)
    if to == "yolo" and (cached_result := result_cache.load_result()):
        return cached_result
    with open_source(source) as opened:
        if to != "yolo":
            from datatools.commands.convert.export import export_source

            return export_source(opened, out, to, options)
        source_path = source.resolve()
        return import_source(
            opened,
            out,
            label=source_path.name,
            location=str(source_path),
            options=options,
            command="convert",
            result_cache=result_cache,
        )
