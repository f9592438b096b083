"""`--device`, which hides every other GPU from the whole command."""

import os

VISIBLE = "CUDA_VISIBLE_DEVICES"


def keep_to_device(name: str) -> None:
    """Before CUDA starts, which reads the variable once. Counting the cards does not start it."""
    if name.lower() == "cpu":
        os.environ[VISIBLE] = "-1"
        return
    # Imported here because --help does without torch.
    from orchestrator.training.devices import named_device

    number, visible = named_device(name).index or 0, os.environ.get(VISIBLE)
    os.environ[VISIBLE] = visible.split(",")[number] if visible else str(number)
