"""The device and precision of the process that does the arithmetic, and a worker's settings for speed."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import torch
from threadpoolctl import threadpool_limits

from orchestrator.errors import UserError

CPU = torch.device("cpu")
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
# Freed memory beyond this goes back to the system.
KEPT_BYTES = 2**30


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: torch.dtype
    # Where the process runs, for the record.
    location: str = ""

    @classmethod
    def detect(cls) -> "Hardware":
        if torch.cuda.is_available():
            native = torch.cuda.is_bf16_supported(including_emulation=False)
            return cls(torch.device("cuda"), torch.bfloat16 if native else torch.float16)
        # Without these instructions bf16 is emulated, and twenty times slower than fp32.
        capabilities = torch.cpu.get_capabilities()
        native = bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
        return cls(torch.device("cpu"), torch.bfloat16 if native else torch.float32)

    def autocast(self) -> AbstractContextManager[object]:
        reduced = self.precision != torch.float32
        return torch.autocast(self.device.type, self.precision) if reduced else nullcontext()

    def send(self, tensor: torch.Tensor) -> torch.Tensor:
        """Without waiting for the GPU, which a copy from memory that is not pinned may do."""
        pinned = tensor.pin_memory() if self.device.type == "cuda" and tensor.is_cpu else tensor
        return pinned.to(self.device, non_blocking=True)

    def __str__(self) -> str:
        return f"{self.device.type} {str(self.precision).removeprefix('torch.')}"


def named_device(name: str) -> torch.device:
    cards = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    if name.lower() not in (known := ["cpu", *["cuda"] * bool(cards), *cards]):
        raise UserError(f"There is no device {name!r} here. Give one of: {', '.join(known)}.")
    return torch.device(name.lower())


@contextmanager
def one_core() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)


def dedicate_to_training(threads: int) -> None:
    torch.set_num_threads(threads)
    # Denormals in Adam's moments and in saturated losses slow a CPU down many times.
    torch.set_flush_denormal(True)
    # cuDNN builds a kernel for each shape, and batches have many lengths. The other fused kernels remain.
    torch.backends.cuda.enable_cudnn_sdp(False)
    _keep_freed_memory()


def return_freed_memory() -> None:
    """By itself glibc returns only the top of its heap, and a dropped model lies below what came after it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, which then has to zero its pages again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
