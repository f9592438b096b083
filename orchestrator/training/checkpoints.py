"""Checkpoints: everything that training changes, stored so that a fold resumes from its last whole epoch."""

import json
import zlib
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from orchestrator.models.network import Network
from orchestrator.recipe import Recipe
from orchestrator.storage.files import sync
from orchestrator.storage.tensor_files import Arrays, as_arrays, write_arrays
from orchestrator.training.devices import Hardware
from orchestrator.training.memory import is_out_of_memory
from orchestrator.training.optimizer import AdamW

CURVE_POINTS = 40
# Reading a loss waits for the GPU, so losses are read in groups of this many steps.
STEPS_PER_READING = 50

# Less work than this is cheaper to do again than to keep.
LEAST_SECONDS_BETWEEN_WRITES = 20.0
MOST_SHARE_OF_TIME = 0.05
# Until a write has been timed.
ASSUMED_BYTES_PER_SECOND = 200e6


class DivergedError(Exception):
    """The loss stopped being a number."""


class Checkpoint:
    """Only ever a saving of time: a file that cannot be read or written does not stop the fold."""

    def __init__(self, path: Path, identity: str, send: Callable[[Path], None] = lambda _: None) -> None:
        """A file that was written under another `identity` is not resumed. `send` is part of a write."""
        self.path, self._identity, self._send = path, identity, send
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
            # In a temporary folder, so that cleaning up after a kill finds safetensors' own files too.
            with TemporaryDirectory(prefix=".draft-", dir=self.path.parent) as folder:
                temporary = Path(folder) / self.path.name
                write_arrays(
                    temporary, arrays, {"record": record, "checksum": self._checksum(record, arrays)}
                )
                sync(temporary)
                temporary.replace(self.path)
            self._send(self.path)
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

    def _checksum(self, record: str, arrays: Arrays) -> str:
        """It ties the file to its fold, and shows damage, which safetensors does not."""
        value = zlib.crc32((self._identity + record).encode())
        for name in sorted(arrays):
            value = zlib.crc32(arrays[name].data, value)
        return str(value)


class TrainingState:
    def __init__(
        self, network: Network, recipe: Recipe, steps: int, hardware: Hardware, rng: np.random.Generator
    ) -> None:
        device = hardware.device
        self.network = network.to(device).train()
        self.optimizer = AdamW(network, recipe, steps)
        self.scaler = torch.amp.GradScaler(device.type, enabled=hardware.precision == torch.float16)
        self.history = _LossHistory(steps, device)
        self.rng = rng
        # Dropout draws from these.
        self._generators = {"cpu": torch.default_generator}
        if device.type == "cuda":
            self._generators["cuda"] = torch.cuda.default_generators[self.history.losses.device.index]
        self._tensors: dict[str, Tensor] = {
            **network.state_dict(prefix="network."),
            **self.optimizer.tensors(),
            "losses": self.history.losses,
        }
        self._size = sum(tensor.nbytes for tensor in self._tensors.values())

    def save_if_due(self, checkpoint: Checkpoint, epochs: int) -> None:
        if checkpoint.is_due(self._size):
            facts = {
                "sampler": self.rng.bit_generator.state,
                "scaler": self.scaler.state_dict(),
                "generators": {name: each.get_state().tolist() for name, each in self._generators.items()},
            }
            checkpoint.save(epochs, self._tensors, facts)

    def resume(self, checkpoint: Checkpoint) -> int:
        """The epochs already done. Weights are fp32 everywhere, so any hardware can go on from any other."""
        if (facts := checkpoint.restore(self._tensors)) is None:
            return 0
        self.rng.bit_generator.state = facts["sampler"]
        if facts["scaler"]:
            self.scaler.load_state_dict(facts["scaler"])
        for name in self._generators.keys() & facts["generators"].keys():
            self._generators[name].set_state(torch.tensor(facts["generators"][name], dtype=torch.uint8))
        return checkpoint.resumed_epochs


class _LossHistory:
    def __init__(self, steps: int, device: torch.device) -> None:
        self.losses = torch.zeros(steps, device=device)
        self._steps_per_reading = 1 if device.type == "cpu" else STEPS_PER_READING

    def record(self, step: int, loss: Tensor) -> None:
        self.losses[step] = loss
        if step % self._steps_per_reading == 0 or step == len(self.losses) - 1:
            self._check(max(0, step - self._steps_per_reading), step)

    def curve(self) -> list[tuple[int, float]]:
        """(step, mean loss since the point before)"""
        values = self.losses.cpu().numpy()
        spans = np.array_split(np.arange(len(values)), min(CURVE_POINTS, len(values)))
        return [(int(span[-1]) + 1, float(values[span].mean())) for span in spans]

    def _check(self, first: int, last: int) -> None:
        broken = (~self.losses[first : last + 1].isfinite()).nonzero()
        if len(broken):
            step = first + int(broken[0])
            raise DivergedError(
                f"the loss became {float(self.losses[step])} at step {step + 1}; lower the learning rate"
            )


def _layout(tensors: dict[str, Tensor]) -> dict[str, tuple[torch.Size, torch.dtype]]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in tensors.items()}
