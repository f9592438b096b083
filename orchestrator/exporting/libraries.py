"""The optional libraries that exports need."""

from importlib.util import find_spec

from orchestrator.errors import UserError


def require(*names: str) -> None:
    if missing := [name for name in names if find_spec(name) is None]:
        raise UserError(
            f"ONNX needs libraries that are not installed: {', '.join(missing)}. "
            f"Run `python -m pip install {' '.join(missing)}`."
        )
