"""The device and precision of the process that does the arithmetic."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: torch.dtype
    # Where the process runs, for the record.
    place: str = ""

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
