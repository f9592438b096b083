"""Keeping a training step's memory for the next step."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
# Freed memory beyond this goes back to the system.
KEPT_BYTES = 2**30


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, which then has to zero its pages again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
