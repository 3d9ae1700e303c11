"""`datatools convert`, `augment`, `split` and `stats`."""

from __future__ import annotations

from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import datatools
from datatools.cli.common import (
    BoxFormatOption,
    DataOption,
    JsonOption,
    PreferOption,
    PruneOption,
    RestoreOption,
    SchedulerOption,
    SeedOption,
    print_line,
    print_table,
    run_command,
)
from datatools.core.text import pluralize

if TYPE_CHECKING:
    from datatools.commands.augment import AugmentResult
    from datatools.commands.split import SplitResult
    from datatools.commands.stats import StatsResult
    from datatools.core.statistics import ValueSummary
    from datatools.merge.results import ConvertResult


def convert(
    source: Annotated[Path, typer.Argument(metavar="SRC", help="A directory or archive of labelled photos.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new directory, or a dataset to update.")],
    to: Annotated[
        str,
        typer.Option(
            metavar="FORMAT", help="yolo, yolo-seg, yolo-obb, coco, voc, labelme, cvat, label-studio or masks."
        ),
    ] = "yolo",
    classes: Annotated[Path | None, typer.Option(metavar="FILE", help="Class names in id order, one per line.")] = None,
    rename: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename or merge a class. Repeatable.")
    ] = None,
    merge_groups: Annotated[
        bool | None, typer.Option(help="One box for shapes with the same label and group_id.")
    ] = None,
    box_format: BoxFormatOption = None,
    prune: PruneOption = False,
    prefer: PreferOption = None,
    restore: RestoreOption = False,
    trust_guesses: Annotated[
        bool, typer.Option("--trust-guesses", help="Import unreviewed pre-labels, for train only.")
    ] = False,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Convert labelled photos to a validated YOLO dataset.

    Reads labelme, YOLO, COCO, VOC, CVAT, Label Studio, VIA, Supervisely, DOTA, CSV and masks.

    Example: datatools convert labelme/ out/
    """
    renames = {old: new for old, _, new in (pair.partition("=") for pair in rename or ())}
    run_command(
        lambda: datatools.convert(
            source,
            out,
            to=to,
            classes=classes,
            rename=renames,
            merge_groups=merge_groups,
            box_format=box_format,
            prune=prune,
            prefer=prefer,
            restore=restore,
            trust_guesses=trust_guesses,
        ),
        print_convert_result,
        as_json,
        scheduler=scheduler,
    )


def print_convert_result(result: ConvertResult) -> None:
    accounts = vars(result.accounts)
    header = (result.source_format, "found", "written", "repaired", "left out")
    print_table(header, ((name, *astuple(counts)) for name, counts in accounts.items()))
    print_line()
    contents, breakdown = result.holdings, ""
    if contents:
        others = f", and {contents.others:,} not in the source" * bool(contents.others)
        if result.changes:
            print_line(f"Photos: {result.changes}{others}.")
        if contents.new_photos.keys() - {"all"}:
            print_line(f"New photos: {_format_split_counts(contents.new_photos)}.")
        breakdown = f": {pluralize(sum(contents.photos.values()), 'photo')}"
        breakdown += f" ({_format_split_counts(contents.photos)})" * bool(contents.photos.keys() - {"all"})
        breakdown += f", {pluralize(contents.tiles, 'tile')}" * bool(contents.tiles)
        breakdown += f" and {pluralize(contents.variants, 'variant')}"
    if result.images:
        omit_breakdown = not contents or contents.photos == {"all": result.images}
        print_line(f"{result.out} has {pluralize(result.images, 'image')}{'' if omit_breakdown else breakdown}.")
    if contents and contents.guesses:
        print_line(f"Unreviewed pre-labels, for train only: {pluralize(contents.guesses, 'photo')}.")
    if contents and contents.set_aside:
        print_line(f"Excluded, and not counted as images: {pluralize(contents.set_aside, 'photo')}.")
    if result.images:
        print_line(f"Classes: {', '.join(result.names) or 'none'}")


def _format_split_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{number:,} in {split}" for split, number in counts.items())


def augment(
    data: DataOption = None,
    factor: Annotated[int, typer.Option(help="Images for each photo; 1 removes the variants.")] = 5,
    only: Annotated[str | None, typer.Option(metavar="train", help="Do not augment val and test.")] = None,
    pipeline: Annotated[Path | None, typer.Option(metavar="FILE", help="A saved albumentations pipeline.")] = None,
    seed: SeedOption = 0,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add variants of each photo: exposure, dark, noise, sharp.

    Example: datatools augment --factor 5
    """
    run_command(
        lambda: datatools.augment(data, factor=factor, only=only, pipeline=pipeline, seed=seed),
        _print_augment_result,
        as_json,
        scheduler=scheduler,
    )


def _print_augment_result(result: AugmentResult) -> None:
    variants = pluralize(result.images - result.photos - result.tiles, "variant")
    tiles = f", {pluralize(result.tiles, 'tile')}" if result.tiles else ""
    print_line(
        f"{result.data.name} has {pluralize(result.images, 'image')}:"
        f" {pluralize(result.photos, 'photo')}{tiles} and {variants} ({result.made:,} new)."
    )


def split(
    data: DataOption = None,
    ratio: Annotated[str | None, typer.Option(metavar="A:B[:C]", help="train:val[:test]. Default: 7:2:1.")] = None,
    group_by: Annotated[
        str | None, typer.Option(metavar="folder|REGEX", help="Group by source directory or by regex match.")
    ] = None,
    folds: Annotated[int | None, typer.Option(metavar="K", help="Write K YAML files for cross-validation.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Another seed gives a new split. Default: 0.")] = None,
    reshuffle: Annotated[bool, typer.Option("--reshuffle", help="Split all photos again.")] = False,
    freeze_test: Annotated[bool | None, typer.Option(help="Assign later photos to train and val only.")] = None,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Split photos into train, val and test, scene by scene.

    A rerun reuses the previous options, and moves only the photos that leak.

    Example: datatools split --ratio 7:2:1
    """
    run_command(
        lambda: datatools.split(
            data, ratio=ratio, group_by=group_by, folds=folds, seed=seed, reshuffle=reshuffle, freeze_test=freeze_test
        ),
        _print_split_result,
        as_json,
        scheduler=scheduler,
    )


def _print_split_result(result: SplitResult) -> None:
    rows = [("photos", *result.photos.values()), ("images", *result.images.values())]
    print_table((result.data.name, *result.photos), rows)
    if result.folds:
        print_line()
        print_table(("fold", "photos in val"), result.folds.items())


def stats(data: DataOption = None, as_json: JsonOption = False) -> None:
    """Count images and boxes for each class and split.

    Example: datatools stats --data out/
    """
    run_command(lambda: datatools.stats(data), _print_stats, as_json)


def _print_stats(result: StatsResult) -> None:
    columns = [*result.splits.values(), result.total]
    fields = ("photos", *["tiles"] * bool(result.total.tiles), "images", "backgrounds", "boxes")
    print_table(
        (result.data.name, *result.splits, "total"),
        [
            *((field, *(getattr(column, field) for column in columns)) for field in fields),
            ("boxes per image", *(_format_range(column.boxes_per_image) for column in columns)),
        ],
    )
    print_line()
    print_table(
        ("boxes", *result.splits, "total", "width, px", "height, px"),
        (
            (c.name, *c.boxes.values(), sum(c.boxes.values()), _format_range(c.width), _format_range(c.height))
            for c in result.classes
        ),
    )
    print_line()
    print_table(
        ("images with", *result.splits, "total"),
        ((c.name, *c.images.values(), sum(c.images.values())) for c in result.classes),
    )
    print_line("\nSizes and boxes per image: median (min-max).")
    if result.total.tiles:
        print_line("Tiles count among the images. Backgrounds and boxes are counted without them.")


def _format_range(spread: ValueSummary | None) -> str:
    return f"{spread.median:.0f} ({spread.least:.0f}-{spread.most:.0f})" if spread else "-"
