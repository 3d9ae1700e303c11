"""Stop glibc from returning freed memory to the operating system immediately.

Each photo and each training step frees large arrays and reallocates the same sizes. The resulting
page faults take up to a third of the run time.
"""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4


def raise_mmap_threshold() -> None:
    """Free a large block, which raises glibc's dynamic mmap threshold. No setting changes."""
    bytes(31 << 20)


def retain_freed_memory() -> None:
    """Retain all freed memory, for feature maps. The setting is process-wide and permanent, so
    only applications call this, never the library."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_MAX, 0)
        mallopt(_TRIM_THRESHOLD, 2**31 - 1)
