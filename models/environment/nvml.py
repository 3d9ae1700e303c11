"""Whether the machine has a GPU, without the seconds that importing torch takes."""

from importlib.metadata import version

import pynvml


def get_gpu_name() -> str | None:
    """Return the first GPU's name from NVIDIA's driver, whether or not torch can use it."""
    try:
        pynvml.nvmlInit()
        return str(pynvml.nvmlDeviceGetName(pynvml.nvmlDeviceGetHandleByIndex(0)))
    except pynvml.NVMLError:
        return None


def may_have_gpu() -> bool:
    build = version("torch")
    return "rocm" in build or ("cpu" not in build and get_gpu_name() is not None)
