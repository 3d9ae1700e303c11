"""The export formats, and their metadata, which is stored where Ultralytics reads it."""

import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

import msgspec

from datatools.core.errors import DatatoolsError, FileError, build_missing_extra_error
from datatools.io.files import read_bytes, write_atomically
from datatools.models.nets.model_file import ModelCard, decode_card
from datatools.models.prediction.preprocessing import STRIDE, Size, parse_size

# Ultralytics detects the format by these suffixes.
EXPORT_SUFFIXES = {"onnx": ".onnx", "openvino": "_openvino_model", "torchscript": ".torchscript", "engine": ".engine"}
OPENVINO_GRAPH = "model.xml"
TORCHSCRIPT_METADATA = "config.txt"
_FLAGS = ("dynamic", "half", "int8", "pinned")
_OPENVINO_METADATA = "metadata.yaml"  # written as JSON, which is YAML too


@dataclass(frozen=True)
class ExportMetadata:
    """The metadata stored in an export."""

    card: ModelCard
    size: Size
    dynamic: bool = False  # accepts other input sizes
    half: bool = False  # may compute in 16 bits
    int8: bool = False  # has 8-bit convolutions
    # Makes Ultralytics use `size`. Otherwise it runs every dynamic export at 640.
    pinned: bool = False

    def to_properties(self) -> dict[str, str]:
        return {
            "description": f"{self.card.name}, exported by datatools",
            "license": "AGPL-3.0",
            # Ultralytics rejects an unknown task; with a known one it would misread a U-Net.
            "task": "detect" if self.card.task == "detect" else "unet",
            "stride": str(STRIDE),
            "batch": "1",
            "imgsz": str(list(self.size[::-1])),
            "names": ascii(dict(enumerate(self.card.classes))),
            "args": str({"dynamic": self.dynamic and not self.pinned}),
            "datatools_card": msgspec.json.encode(self.card.strip_paths()).decode(),
            "datatools_size": "{}x{}".format(*self.size),
            "datatools_options": " ".join(flag for flag in _FLAGS if getattr(self, flag)),
        }


def detect_export_format(path: Path) -> str | None:
    """Return the key in EXPORT_SUFFIXES, or None if `path` is not an export."""
    if (path / OPENVINO_GRAPH).is_file():
        return "openvino"
    return next((key for key, suffix in EXPORT_SUFFIXES.items() if path.name.lower().endswith(suffix)), None)


def require_package(package: str) -> ModuleType:
    try:
        return import_module(package)
    except ImportError as error:
        if package == "tensorrt":
            raise DatatoolsError(
                "The engine format needs NVIDIA's TensorRT and a CUDA GPU. Install it with"
                " `pip install tensorrt`, or use --format onnx."
            ) from error
        raise build_missing_extra_error("export", f"This format runs on {package}, which") from error


def read_export_metadata(path: Path) -> ExportMetadata:
    properties = _read_properties(path)
    try:
        card, size = properties["datatools_card"], properties["datatools_size"]
        options = properties["datatools_options"]
    except KeyError as error:
        reason = "was not exported by datatools. Make it with: datatools export RUN"
        raise FileError(path, reason) from error
    flags = {flag: flag in options for flag in _FLAGS}
    return ExportMetadata(decode_card(card, path), parse_size(size), **flags)


def _read_properties(path: Path) -> Mapping[str, str]:
    corrupt_error = FileError(path, "is corrupt, or was not exported by datatools. Export it again.")
    export_format = detect_export_format(path)
    if export_format == "onnx":
        onnx, protobuf = require_package("onnx"), require_package("google.protobuf.message")
        try:
            model = onnx.load_from_string(read_bytes(path))
        except protobuf.DecodeError as error:
            raise corrupt_error from error
        return {entry.key: entry.value for entry in model.metadata_props}
    try:
        if export_format == "openvino":
            text = read_bytes(path / _OPENVINO_METADATA)
        elif export_format == "engine":
            text, _ = _split_engine_file(path)
        else:
            with zipfile.ZipFile(path) as archive:
                text = archive.read(_get_metadata_member(archive))
        return msgspec.json.decode(text, type=dict[str, str])
    except (ValueError, LookupError, zipfile.BadZipFile, msgspec.DecodeError) as error:
        raise corrupt_error from error


def write_export_metadata(path: Path, metadata: ExportMetadata) -> None:
    """Replace the export's metadata atomically."""
    properties = metadata.to_properties()
    text = msgspec.json.encode(properties)
    match detect_export_format(path):
        case "onnx":
            onnx = require_package("onnx")
            model = onnx.load_from_string(read_bytes(path))
            onnx.helper.set_model_props(model, properties)
            write_atomically(path, model.SerializeToString())
        case "openvino":
            write_atomically(path / _OPENVINO_METADATA, text)
        case "engine":
            write_atomically(path, len(text).to_bytes(4, "little") + text + _split_engine_file(path)[1])
        case _:
            buffer = io.BytesIO()
            with zipfile.ZipFile(path) as old, zipfile.ZipFile(buffer, "w") as new:
                metadata_member = _get_metadata_member(old)
                for name in old.namelist():
                    if not name.endswith(".debug_pkl"):  # It contains source file paths.
                        new.writestr(name, text if name == metadata_member else old.read(name))
            write_atomically(path, buffer.getvalue())


def _get_metadata_member(archive: zipfile.ZipFile) -> str:
    return f"{archive.namelist()[0].partition('/')[0]}/extra/{TORCHSCRIPT_METADATA}"


def _split_engine_file(path: Path) -> tuple[bytes, bytes]:
    """Return the metadata, which has a 4-byte length prefix, and the serialized engine."""
    data = read_bytes(path)
    end = 4 + int.from_bytes(data[:4], "little")
    return data[4:end], data[end:]
