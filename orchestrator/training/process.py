"""Settings for a process that does nothing but train. They are too far-reaching for a user's own."""

import ctypes
import platform

import torch

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
# Freed memory beyond this goes back to the system.
KEPT_BYTES = 2**30


def dedicate_to_training(threads: int) -> None:
    torch.set_num_threads(threads)
    # Denormals in Adam's moments and in saturated losses slow a CPU down many times.
    torch.set_flush_denormal(True)
    # cuDNN builds a kernel for each shape, and batches have many lengths. The other fused kernels remain.
    torch.backends.cuda.enable_cudnn_sdp(False)
    _keep_freed_memory()


def _keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, which then has to zero its pages again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
