"""Device selection, numeric precision, thread count and available memory."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

import psutil
import torch
from ultralytics.utils.torch_utils import parse_device, select_device

from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.core.text import pluralize
from datatools.models.environment.nvml import get_gpu_name
from datatools.models.environment.offline import count_physical_cores

DeviceOption = str | int | None  # the value of --device

PRECISION_NAMES = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}
# GPUs on which fp16 is known to give NaN losses, or a model that detects nothing.
_FAULTY_FP16 = re.compile(r"\b(16[356]0|T(400|550|600|1000|1200|2000)|K40m)\b", re.IGNORECASE)
_BUILD_REMEDY = "Install the build of torch that docs/training.md names for your card."
_CGROUP_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def select_devices(requested: DeviceOption) -> list[torch.device]:
    """Return one device for each process: `requested` is "cpu", "mps", "0", "0,1" or "cpu,cpu"."""
    if requested is None:
        requested = "0" if torch.cuda.is_available() and not _check_kernels(0) else "cpu"
    try:
        names = parse_device(requested)
        if not re.fullmatch(r"cpu(,cpu)*|mps|\d+(,\d+)*", names):
            raise ValueError(names)
        first = select_device("cpu" if "cpu" in names else names, verbose=False)
    except ValueError as error:
        raise UsageError(
            f"There is no device {requested}: torch sees"
            f" {pluralize(torch.cuda.device_count(), 'GPU')}."
            " Use --device cpu, or GPU indices such as 0 or 0,1."
        ) from error
    set_cpu_threads()
    if first.type != "cuda":
        return [first] * len(names.split(","))
    indices = list(dict.fromkeys(map(int, names.split(","))))
    for index in indices:
        if reason := _check_kernels(index):
            raise UsageError(f"{reason} Or use --device cpu.")
    return [torch.device("cuda", index) for index in indices]


def explain_unused_gpu() -> Finding | None:
    """Return why the machine's GPU, if it has one, was not selected."""
    if torch.cuda.is_available():
        reason = _check_kernels(0)
    elif os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (name := get_gpu_name()):
        reason = None
    elif torch.version.cuda is None:
        reason = f"This machine has {name}, but torch {torch.__version__} is for CPUs only. {_BUILD_REMEDY}"
    else:
        reason = (
            f"This machine has {name}, but its driver cannot run CUDA {torch.version.cuda}. "
            f"Update the driver. If that is not possible: {_BUILD_REMEDY}"
        )
    return Finding("gpu-unused", "warning", (), reason) if reason else None


def _check_kernels(index: int) -> str | None:
    """Return an error message if torch has no kernels for GPU `index`.

    Machine code runs on later GPUs of its generation, and PTX on any later GPU.
    """
    capability, builds = torch.cuda.get_device_capability(index), torch.cuda.get_arch_list()
    matches = [match for build in builds if (match := re.match(r"(sm|compute)_(\d+)(\d)", build))]
    for kind, major, minor in (match.groups() for match in matches):
        is_compatible = kind == "compute" or int(major) == capability[0]
        if is_compatible and (int(major), int(minor)) <= capability:
            return None
    if not matches:  # ROCm
        return None
    name = torch.cuda.get_device_name(index)
    return f"torch {torch.__version__} has no code for the {name}. {_BUILD_REMEDY}"


def describe_devices(devices: Sequence[torch.device]) -> str:
    if devices[0].type == "cpu":
        processes = f" in {len(devices)} processes" if len(devices) > 1 else ""
        return f"the CPU ({pluralize(torch.get_num_threads(), 'thread')}{processes})"
    if devices[0].type == "mps":
        return "the Apple GPU"
    return " and ".join(f"GPU {d.index} ({torch.cuda.get_device_name(d)})" for d in devices)


def select_precision(amp: bool | str, device: torch.device) -> torch.dtype:
    """With `amp=True`: bf16 where it is native, fp16 on older GPUs, otherwise fp32."""
    if isinstance(amp, str):
        return next(dtype for dtype, name in PRECISION_NAMES.items() if name == amp)
    if amp and device.type == "cuda":
        if torch.cuda.get_device_capability(device) >= (8, 0):
            return torch.bfloat16
        if not _FAULTY_FP16.search(torch.cuda.get_device_name(device)):
            return torch.float16
    if amp and device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    return torch.float32


def estimate_throughput(device: torch.device) -> float:
    """Return roughly how many input pixels a small detector trains on in one second."""
    if device.type == "cuda":
        return 1.2e6 * torch.cuda.get_device_properties(device).multi_processor_count
    if device.type != "cpu":
        return 10e6
    per_core = 1.0e6 if select_precision(True, device) == torch.bfloat16 else 0.5e6
    return float(per_core * torch.get_num_threads() ** 0.7)


def set_cpu_threads() -> None:
    """Use OMP_NUM_THREADS threads if that is set, otherwise one for each physical core."""
    requested = os.environ.get("OMP_NUM_THREADS", "")
    is_set = requested.isdecimal()
    torch.set_num_threads(max(int(requested), 1) if is_set else count_physical_cores())


def get_available_memory(device: torch.device | None = None) -> int:
    """Return the free bytes of a CUDA `device`, or else of the host, within any cgroup limit."""
    if device is not None and device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    available = psutil.virtual_memory().available
    for path in _CGROUP_LIMIT_FILES:
        with contextlib.suppress(OSError, ValueError):  # no cgroup, or no limit
            limit = int(Path(path).read_bytes())
            available = min(available, limit - psutil.Process().memory_info().rss)
    return available


def is_out_of_memory(error: BaseException) -> bool:
    """Besides torch's allocators, cuBLAS and cuDNN fail in their own ways when memory is short."""
    pattern = (
        "out of memory|can't allocate memory|not enough memory|bad_alloc"
        "|CUBLAS_STATUS_ALLOC_FAILED|CUDNN_STATUS_INTERNAL_ERROR|unable to find an engine"
    )
    is_match = isinstance(error, RuntimeError) and re.search(pattern, str(error)) is not None
    return is_match or isinstance(error, MemoryError)
