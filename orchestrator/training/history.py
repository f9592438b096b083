"""Every step's loss, kept on the device that computed it."""

import numpy as np
import torch
from torch import Tensor

CURVE_POINTS = 40
# Reading a loss waits for the GPU, so losses are read in groups of this many steps.
STEPS_PER_READING = 50


class DivergedError(Exception):
    """The loss stopped being a number."""


class History:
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
