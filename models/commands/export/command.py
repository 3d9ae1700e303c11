"""`export`: build in a temporary directory, verify, then move to the target path."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from datatools.core.display import Displayable
from datatools.core.errors import FileError, UsageError
from datatools.core.findings import Finding
from datatools.io.files import StrPath
from datatools.models.commands.export.quantization import QuantizationAccuracy, build_int8
from datatools.models.environment.devices import select_devices
from datatools.models.prediction.detector import resolve_model
from datatools.models.prediction.export_metadata import (
    EXPORT_SUFFIXES,
    ExportMetadata,
    detect_export_format,
    read_export_metadata,
    require_package,
)
from datatools.models.prediction.export_parity import check_export_parity
from datatools.models.prediction.exporters import REQUIRED_PACKAGES, build_export
from datatools.models.prediction.preprocessing import parse_size
from datatools.models.prediction.tolerance import Difference


@dataclass(frozen=True)
class ExportResult(Displayable):
    file: Path
    format: str
    width: int
    height: int
    dynamic: bool
    half: bool
    int8: QuantizationAccuracy | None
    bytes: int
    difference: Difference  # from the source model
    findings: list[Finding]


def export(
    model: StrPath,
    format: str = "onnx",
    *,
    out: StrPath | None = None,
    imgsz: int | str | None = None,
    dynamic: bool | None = None,
    half: bool = False,
    int8: bool = False,
    data: StrPath | None = None,
) -> ExportResult:
    """Write `model`, a run or its model file, as onnx, openvino, torchscript or engine (TensorRT).

    The export carries the class names, the thresholds and the record of the training photos.
    It takes inputs of any size, unless it is an engine or `dynamic` is False. Ultralytics runs it
    at `imgsz` unless `dynamic` is True. `half` lets OpenVINO or TensorRT compute in 16 bits.
    `int8` quantizes OpenVINO's convolutions, if the score on the val split of `data` falls by at
    most 0.01. `data` defaults to the model's training dataset.
    """
    export_format = format.lower()
    if export_format not in EXPORT_SUFFIXES:
        raise UsageError(f"There is no format {format}. Use one of {', '.join(EXPORT_SUFFIXES)}.")
    if half and export_format not in ("openvino", "engine"):
        raise UsageError(f"--half needs --format openvino or engine, not {export_format}. Omit it.")
    if int8 and export_format != "openvino":
        raise UsageError(f"--int8 needs --format openvino, not {export_format}. Change or omit it.")
    if data is not None and not int8:
        raise UsageError("--data is only used with --int8. Omit it.")
    source, source_metadata = resolve_model(model)
    if detect_export_format(source):
        raise UsageError(f"{source} is an export itself. Name the run that it came from.")
    size = source_metadata.size if imgsz is None else parse_size(imgsz)
    target = _resolve_target(source, export_format, out)
    for package in REQUIRED_PACKAGES[export_format]:
        require_package(package)
    device = "0" if export_format == "engine" else "cpu"
    select_devices(device)  # fails early without a GPU

    is_dynamic = export_format != "engine" if dynamic is None else dynamic
    metadata = ExportMetadata(source_metadata.card, size, is_dynamic, half, int8, pinned=not dynamic)
    accuracy = None
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as temp_directory:
        built = Path(temp_directory, "model" + EXPORT_SUFFIXES[export_format])
        if int8:
            accuracy = build_int8(source, metadata, built, data)
        else:
            build_export(source, export_format, metadata, built)
        difference = check_export_parity(source, built, metadata, device)
        files = list(built.iterdir()) if built.is_dir() else [built]
        byte_count = sum(file.stat().st_size for file in files)
        if target.is_dir():  # file by file, since the user may keep others there
            for file in files:
                os.replace(file, target / file.name)
        else:
            os.replace(built, target)
    findings = []
    if not source_metadata.card.thresholds:
        message = "The model has no thresholds yet. Run `datatools eval` on it, then export again."
        findings.append(Finding("default-thresholds", "note", (), message))
    return ExportResult(target, export_format, *size, is_dynamic, half, accuracy, byte_count, difference, findings)


def _resolve_target(source: Path, export_format: str, out: StrPath | None) -> Path:
    """The default is next to `source`. Only an earlier export may be overwritten."""
    name = source.stem + EXPORT_SUFFIXES[export_format]
    target = source.with_name(name) if out is None else Path(out)
    if not target.name.lower().endswith(EXPORT_SUFFIXES[export_format]):
        if target.suffix and not target.is_dir():
            raise UsageError(f"--out {out} must be a directory, or end in {EXPORT_SUFFIXES[export_format]}.")
        target /= name
    if target.exists():
        try:
            read_export_metadata(target)
        except FileError as error:
            reason = f"{target} exists and is not a valid export. Remove it, or choose --out."
            raise UsageError(reason) from error
    return target
