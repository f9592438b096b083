"""The file that lets an interrupted fold go on from its last whole epoch."""

import json
import zlib
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from orchestrator.files import sync
from orchestrator.training.memory import is_out_of_memory
from orchestrator.training.tensor_files import Arrays, as_arrays, write_arrays

# Less work than this is cheaper to do again than to keep.
LEAST_SECONDS_BETWEEN_WRITES = 20.0
MOST_SHARE_OF_TIME = 0.05
# Until a write has been timed.
ASSUMED_BYTES_PER_SECOND = 200e6


class Progress:
    """Only ever a saving of time: a file that cannot be read or written does not stop the fold."""

    def __init__(self, path: Path, identity: str) -> None:
        """A file that was written under another `identity` is not resumed."""
        self.path, self._identity = path, identity
        self.resumed_epochs = 0
        self._began = self._written = monotonic()
        self._earlier_seconds = 0.0
        self._writing_seconds: float | None = None

    @property
    def seconds(self) -> float:
        """This attempt's time, and as much of the earlier ones' as was kept."""
        return self._earlier_seconds + monotonic() - self._began

    def is_due(self, size: int) -> bool:
        """Whether the work since the last write is worth writing `size` bytes."""
        cost = size / ASSUMED_BYTES_PER_SECOND if self._writing_seconds is None else self._writing_seconds
        return monotonic() - self._written >= max(LEAST_SECONDS_BETWEEN_WRITES, cost / MOST_SHARE_OF_TIME)

    def save(self, epochs: int, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
        began = monotonic()
        record = json.dumps({"epochs": epochs, "seconds": self.seconds, "facts": facts})
        try:
            arrays = as_arrays(tensors)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # In a draft folder, so that a kill leaves none of safetensors' own temporary files outside one.
            with TemporaryDirectory(prefix=".draft-", dir=self.path.parent) as folder:
                draft = Path(folder) / self.path.name
                write_arrays(draft, arrays, {"record": record, "checksum": self._checksum(record, arrays)})
                sync(draft)
                draft.replace(self.path)
        except Exception as error:
            if not (isinstance(error, OSError) or is_out_of_memory(error)):
                raise
        self._written = monotonic()
        self._writing_seconds = self._written - began

    def restore(self, tensors: dict[str, Tensor]) -> dict[str, Any] | None:
        """Fills `tensors` and returns the facts saved with them, or else changes nothing."""
        try:
            # Mapped, not read: the file is three times the size of the model.
            with safe_open(self.path, "pt") as file:
                metadata, names = file.metadata() or {}, file.keys()
                stored = {name: file.get_tensor(name) for name in names}
        except (OSError, RuntimeError, SafetensorError):
            return None
        if _layout(stored) != _layout(tensors):
            return None
        if metadata.get("checksum") != self._checksum(metadata.get("record", ""), as_arrays(stored)):
            return None
        with torch.no_grad():
            for name, tensor in tensors.items():
                tensor.copy_(stored[name])
        record = json.loads(metadata["record"])
        self.resumed_epochs, self._earlier_seconds = record["epochs"], record["seconds"]
        return dict(record["facts"])

    def discard(self) -> None:
        with suppress(OSError):
            self.path.unlink()

    def _checksum(self, record: str, arrays: Arrays) -> str:
        """It ties the file to its fold, and shows damage, which safetensors does not."""
        value = zlib.crc32((self._identity + record).encode())
        for name in sorted(arrays):
            value = zlib.crc32(arrays[name].data, value)
        return str(value)


def _layout(tensors: dict[str, Tensor]) -> dict[str, tuple[torch.Size, torch.dtype]]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in tensors.items()}
