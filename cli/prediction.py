"""`datatools predict` and `export`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from datatools.cli.common import JsonOption, print_line, print_table, run_command
from datatools.cli.model_options import MODEL_HELP, DeviceOption, InputSizeOption
from datatools.core.shell_quoting import quote_argument
from datatools.core.text import pluralize

if TYPE_CHECKING:
    from datatools.models.commands.export.command import ExportResult
    from datatools.models.commands.predict.command import PredictResult

TileOption = Annotated[bool, typer.Option("--tile", help="Use tiled inference at full resolution on large photos.")]
TileSizeOption = Annotated[
    int | None, typer.Option(metavar="N", help="Tile side in photo pixels. Default: the model's input size.")
]


def predict(
    model: Annotated[Path, typer.Argument(metavar="RUN|FILE", help=MODEL_HELP)],
    source: Annotated[Path, typer.Argument(metavar="SOURCE", help="A photo, a video or a directory of them.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="For labels, previews and counts.")],
    conf: Annotated[
        float | None, typer.Option(metavar="C", help="One threshold for all classes. Default: those from `eval`.")
    ] = None,
    tile: TileOption = False,
    tile_size: TileSizeOption = None,
    previews: Annotated[bool, typer.Option(help="Draw the objects on each photo.")] = True,
    imgsz: InputSizeOption = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Pre-label photos: labelme files, previews and counts.

    \b
    Example: datatools predict runs/mbav photos/ prelabels/
    """

    def run_predict() -> PredictResult:
        from datatools import models

        options = {"conf": conf, "tile": tile, "tile_size": tile_size, "previews": previews}
        return models.predict(model, source, out, imgsz=imgsz, device=device, **options)

    run_command(run_predict, _print_predict_result, as_json)


def _print_predict_result(result: PredictResult) -> None:
    rows = ((name, n, f"{result.thresholds[name]:.3f}") for name, n in result.counts.items())
    print_table(("class", "objects", "threshold"), rows)
    label_file_count = sum(photo.label_file is not None for photo in result.photos)
    print_line(
        f"\n{pluralize(len(result.photos), 'photo')}: {pluralize(label_file_count, 'label file')} in {result.out}"
    )
    print_line(f"Counts: {result.counts_file}" + f"\nPreviews: {result.previews}" * bool(result.previews))
    if label_file_count:
        output_directory = quote_argument(str(result.out))
        print_line("Next, in labelme, correct each file or tick its flag `checked`. Then run:")
        print_line(f"  datatools convert {output_directory} DATASET")


def export(
    model: Annotated[Path, typer.Argument(metavar="RUN|FILE", help="A run, or its model file.")],
    format: Annotated[
        str, typer.Option(metavar="NAME", help="onnx, openvino, torchscript or engine (TensorRT).")
    ] = "onnx",
    out: Annotated[Path | None, typer.Option(metavar="PATH", help="Default: next to the model.")] = None,
    imgsz: InputSizeOption = None,
    dynamic: Annotated[
        bool | None,
        typer.Option(
            "--dynamic/--static", help="Accept any input size, or only --imgsz. Default: dynamic, except for an engine."
        ),
    ] = None,
    half: Annotated[bool, typer.Option("--half", help="Let OpenVINO or TensorRT compute in 16 bits.")] = False,
    int8: Annotated[
        bool, typer.Option("--int8", help="Quantize for OpenVINO, if accuracy on val is retained.")
    ] = False,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For --int8. Default: the model's training dataset.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Export a model to run without datatools, and verify it.

    \b
    Example: datatools export runs/mbav --format onnx
    """

    def run_export() -> ExportResult:
        from datatools import models

        return models.export(model, format, out=out, imgsz=imgsz, dynamic=dynamic, half=half, int8=int8, data=data)

    def print_result(result: ExportResult) -> None:
        size = "any size" if result.dynamic else f"{result.width}x{result.height}"
        print_line(f"Wrote {result.file} ({result.bytes / 1e6:.1f} MB), for inputs of {size}.")
        if accuracy := result.int8:
            photos = pluralize(accuracy.photos, "val photo")
            print_line(f"{accuracy.metric} on {photos}: {accuracy.export:.3f}, against {accuracy.source:.3f} before.")
            return
        boxes, scores = result.difference.boxes, result.difference.scores
        print_line(f"It agrees with the source within {boxes:.3f} px and {scores:.5f} in score.")

    run_command(run_export, print_result, as_json)
