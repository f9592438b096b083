"""`--device`, which hides every other GPU from the whole command."""

import os
import re

from orchestrator.errors import UserError

VISIBLE, NONE = "CUDA_VISIBLE_DEVICES", "-1"


def keep_to_device(name: str) -> None:
    """Before anything counts the cards, which may start CUDA. It reads the variable once."""
    if name.lower() == "cpu":
        os.environ[VISIBLE] = NONE
        return
    refusal = UserError(f"There is no device {name!r} here. Give cpu, or cuda:N for a GPU that torch sees.")
    if not (card := re.fullmatch(r"cuda(?::(\d+))?", name.lower())):
        raise refusal
    number, visible = int(card[1] or 0), os.environ.get(VISIBLE)
    os.environ[VISIBLE] = (
        str(number) if visible is None else dict(enumerate(visible.split(","))).get(number, NONE)
    )
    # Imported here because --help does without it.
    import torch

    if not torch.cuda.device_count():
        raise refusal
