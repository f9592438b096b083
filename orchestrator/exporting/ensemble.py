"""An export, ready to label texts with onnxruntime and without torch."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count

from orchestrator.errors import UserError
from orchestrator.exporting.description import EXPORT_AGAIN, GRAPH, WEIGHTS, Description
from orchestrator.exporting.inputs import FeatureReader, TokenReader
from orchestrator.serving.labeller import Labeller
from orchestrator.serving.outside import Outside, check_names
from orchestrator.training.batches import serving_batches
from orchestrator.voting.votes import Vote

ERRORS_ONLY = 3


class ExportedEnsemble(Labeller):
    manifest: Description

    def __init__(self, folder: Path, threads: int | None = None) -> None:
        super().__init__()
        folder = folder.expanduser().resolve()
        self.manifest = Description.read(folder)
        self._session = open_session(folder / GRAPH, threads)
        readers = [TokenReader(folder, each.number) for each in self.manifest.token_inputs]
        self.tokenizers = [reader.tokenizer for reader in readers]
        self._readers: list[TokenReader | FeatureReader] = [*readers]
        if self.manifest.reads_features:
            self._readers.append(FeatureReader(folder))

    def vote(
        self,
        texts: Sequence[str],
        advance: Callable[[int], None] = lambda _: None,
        outside: Outside | None = None,
        each_member: bool = False,
    ) -> Vote:
        check_names([], outside or {})
        if each_member:
            raise UserError(
                "An export gives the vote alone. For each member's answer, use its saved ensemble."
            )
        shape, targets = (len(texts), self.manifest.targets.width), self.manifest.targets
        outputs: dict[str, Any] = {
            name: np.empty(shape, np.float32) for name in ("ungated_decisions", "shares")
        }
        if self.manifest.calibrated:
            outputs["probabilities"] = np.empty((len(texts), targets.label_count))
        for rows, cleaned in self._passes(texts):
            inputs = [reader.read(cleaned) for reader in self._readers]
            lengths = np.max([each.lengths for each in inputs], axis=0)
            for batch in serving_batches(lengths):
                feed = {name: array for each in inputs for name, array in each.batch(batch).items()}
                for matrix, some in zip(
                    outputs.values(), self._session.run(list(outputs), feed), strict=True
                ):
                    matrix[np.take(rows, batch)] = some
                advance(len(batch))
        return Vote(outputs["ungated_decisions"], outputs["shares"], {}, outputs.get("probabilities"))


def require(*names: str) -> None:
    if missing := [name for name in names if find_spec(name) is None]:
        raise UserError(
            f"ONNX needs libraries that are not installed: {', '.join(missing)}. "
            f"Run `python -m pip install {' '.join(missing)}`."
        )


def open_session(path: Path, threads: int | None = None) -> Any:
    require("onnxruntime")
    import onnxruntime

    # For Windows, and for a program that imported onnxruntime before this package set its variable.
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = ERRORS_ONLY
    # Left to itself it counts the machine's cores, whatever this process may use.
    options.intra_op_num_threads = threads or cpu_count(only_physical_cores=True)
    # A thread that spins while it waits takes its core from the others on a busy machine.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no base class.
        raise UserError(
            f"onnxruntime cannot open {path}, or {WEIGHTS} beside it: {str(error).splitlines()[0]}\n"
            f"{EXPORT_AGAIN}"
        ) from error
