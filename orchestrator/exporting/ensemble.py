"""An export, ready to label texts with onnxruntime and without torch."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count

from orchestrator.errors import UserError
from orchestrator.exporting.description import EXPORT_AGAIN, GRAPH, WEIGHTS, Description
from orchestrator.exporting.inputs import FeatureReader, GraphInputs, TokenReader
from orchestrator.serving.labeller import Labeller
from orchestrator.serving.outside import Outside, check_names
from orchestrator.targets import Indices
from orchestrator.training.batches import serving_batches
from orchestrator.voting.votes import Vote

ERRORS_ONLY = 3


class ExportedEnsemble(Labeller):
    manifest: Description

    def __init__(self, folder: Path, threads: int | None = None) -> None:
        super().__init__()
        folder = folder.expanduser().resolve()
        self.manifest = Description.read(folder)
        # Left to itself, onnxruntime counts the machine's cores, whatever this process may use.
        self._threads: int = threads or cpu_count(only_physical_cores=True)
        self._session = open_session(folder / GRAPH, self._threads)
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
            batches = serving_batches(lengths)
            # The graph's many small steps do not spread over cores as well as whole batches do.
            with ThreadPoolExecutor(self._threads) as threads:
                each_of = threads.map if len(batches) > 1 < self._threads else map
                results = each_of(partial(self._run, list(outputs), inputs), batches)
                for batch, found in zip(batches, results, strict=True):
                    for matrix, some in zip(outputs.values(), found, strict=True):
                        matrix[np.take(rows, batch)] = some
                    advance(len(batch))
        return Vote(outputs["ungated_decisions"], outputs["shares"], {}, outputs.get("probabilities"))

    def _run(self, names: list[str], inputs: Sequence[GraphInputs], rows: Indices) -> Any:
        return self._session.run(
            names, {name: array for each in inputs for name, array in each.batch(rows).items()}
        )


def require(*names: str) -> None:
    if missing := [name for name in names if find_spec(name) is None]:
        raise UserError(
            f"ONNX needs libraries that are not installed: {', '.join(missing)}. "
            f"Run `python -m pip install {' '.join(missing)}`."
        )


def open_session(path: Path, threads: int = 1) -> Any:
    require("onnxruntime")
    import onnxruntime

    # For Windows, and for a program that imported onnxruntime before this package set its variable.
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = ERRORS_ONLY
    options.intra_op_num_threads = threads
    # A thread that spins while it waits takes its core from the others on a busy machine.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no base class.
        raise UserError(
            f"onnxruntime cannot open {path}, or {WEIGHTS} beside it: {str(error).splitlines()[0]}\n"
            f"{EXPORT_AGAIN}"
        ) from error
