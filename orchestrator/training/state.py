"""Everything that training changes, and so all that resuming needs."""

import numpy as np
import torch
from torch import Tensor

from orchestrator.recipe import Recipe
from orchestrator.training.hardware import Hardware
from orchestrator.training.history import History
from orchestrator.training.network import Network
from orchestrator.training.optimizer import AdamW
from orchestrator.training.progress import Progress


class State:
    def __init__(
        self, network: Network, recipe: Recipe, steps: int, hardware: Hardware, rng: np.random.Generator
    ) -> None:
        device = hardware.device
        self.network = network.to(device).train()
        self.optimizer = AdamW(network, recipe, steps)
        self.scaler = torch.amp.GradScaler(device.type, enabled=hardware.precision == torch.float16)
        self.history = History(steps, device)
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

    def save_if_due(self, progress: Progress, epochs: int) -> None:
        if progress.is_due(self._size):
            facts = {
                "sampler": self.rng.bit_generator.state,
                "scaler": self.scaler.state_dict(),
                "generators": {name: each.get_state().tolist() for name, each in self._generators.items()},
            }
            progress.save(epochs, self._tensors, facts)

    def resume(self, progress: Progress) -> int:
        """The epochs already done. Weights are fp32 everywhere, so any hardware can go on from any other."""
        if (facts := progress.restore(self._tensors)) is None:
            return 0
        self.rng.bit_generator.state = facts["sampler"]
        if facts["scaler"]:
            self.scaler.load_state_dict(facts["scaler"])
        for name in self._generators.keys() & facts["generators"].keys():
            self._generators[name].set_state(torch.tensor(facts["generators"][name], dtype=torch.uint8))
        return progress.resumed_epochs
