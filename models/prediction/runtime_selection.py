"""Runs a model file in the fastest runtime that is installed, through an export in the cache."""

import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import msgspec

from datatools.core.errors import DatatoolsError
from datatools.io.files import hash_bytes
from datatools.models.nets.model_file import read_model
from datatools.models.prediction import runtimes
from datatools.models.prediction.export_metadata import EXPORT_SUFFIXES, ExportMetadata, detect_export_format
from datatools.models.prediction.preprocessing import Size
from datatools.runtime import cache

_MAX_CACHED_MODELS = 8


def start_fastest_runtime(
    path: Path, metadata: ExportMetadata, size: Size, device: runtimes.Device
) -> runtimes.Forward:
    """Use a cached OpenVINO export. If it fails its parity check or cannot run, use torch."""
    is_installed = all(map(find_spec, ("openvino", "onnx", "torch", "pynvml")))
    if is_installed and not detect_export_format(path) and _is_cpu(device):
        entry_directory = cache.get_cache_directory() / "models" / _compute_cache_key(path, size)
        try:
            if export := _ensure_cached_export(path, replace(metadata, size=size), entry_directory):
                return runtimes.start_runtime(export, metadata, size, "cpu")
        except (DatatoolsError, OSError):
            shutil.rmtree(entry_directory, ignore_errors=True)
    return runtimes.start_runtime(path, metadata, size, device)


def _is_cpu(device: runtimes.Device) -> bool:
    from datatools.models.environment.nvml import may_have_gpu  # needs the train extra

    return device == "cpu" or (device is None and not may_have_gpu())


def _compute_cache_key(path: Path, size: Size) -> str:
    """Hash all that the export depends on, which excludes the thresholds."""
    weights, card = read_model(path)
    weight_digests = {name: hash_bytes(array.tobytes()) for name, array in weights.items()}
    versions = [version(package) for package in ("datatools", "openvino")]
    return hash_bytes(msgspec.json.encode([weight_digests, card.architecture, size, versions], order="sorted"))


def _ensure_cached_export(path: Path, metadata: ExportMetadata, entry_directory: Path) -> Path | None:
    """Export on first use. An empty `entry_directory` records a failed export or parity check."""
    export = entry_directory / f"model{EXPORT_SUFFIXES['openvino']}"
    if not entry_directory.exists():
        from datatools.models.prediction.export_parity import ParityError, check_export_parity  # needs torch
        from datatools.models.prediction.exporters import build_export

        entry_directory.parent.mkdir(parents=True, exist_ok=True)
        for old_entry in sorted(entry_directory.parent.iterdir(), key=lambda p: -p.stat().st_mtime)[
            _MAX_CACHED_MODELS - 1 :
        ]:
            shutil.rmtree(old_entry, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=entry_directory.parent) as temp_directory:
            built, staged = Path(temp_directory, export.name), Path(temp_directory, "whole")
            staged.mkdir()
            with suppress(ParityError, RuntimeError):
                build_export(path, "openvino", metadata, built)
                check_export_parity(path, built, metadata, "cpu")
                built.rename(staged / built.name)
            with suppress(OSError):  # Another process created the entry first.
                staged.rename(entry_directory)
    os.utime(entry_directory)
    return export if export.exists() else None
