"""`sweep` and `ensemble` from a DataFrame.

The commands run as child processes: they take over signals and file descriptors, and set up Ray before it is
imported, none of which a notebook's process can allow.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import pandas as pd

from orchestrator.cli.from_python import as_flags, write_table
from orchestrator.corpus.task_names import safe_name
from orchestrator.errors import SweepError, UserError
from orchestrator.model import Model
from orchestrator.shipped import read_manifest
from orchestrator.storage.workspace import Workspace
from orchestrator.targets import label_key

MEMBER_OPTIONS = ("max_members", "top", "members", "outside", "per", "no_tfidf", "vote")
ENSEMBLE_OPTIONS = (
    *MEMBER_OPTIONS,
    "precision",
    "recall",
    "confidence",
    "max_latency",
    "device",
    "register",
    "upload_report",
)
ERROR = "error: "


class Trained(Model):
    def __init__(
        self, scores: dict[str, Any], frame: pd.DataFrame, choice: Sequence[str], device: str | None
    ) -> None:
        """`scores` is what `ensemble --json` printed, and `choice` the flags that chose its members."""
        # The caller named any plug-in that it has.
        super().__init__(Path(scores["path"]), trust_code=True, device=device)
        self.scores, self.report, self._choice = scores, Path(scores["report"]), choice
        # By target, from a label's key to the value that the DataFrame had for it.
        self._values = _label_values(frame, self.path)

    def predict(self, *arguments: Any, **options: Any) -> pd.DataFrame:
        """As a loaded ensemble's, with labels of the type that they had in the DataFrame."""
        labels = super().predict(*arguments, **options)
        for name, values in self._values.items():
            known = {text: values.get(label_key(text), text) for text in labels[name].dropna().unique()}
            labels[name] = labels[name].map(known)
        return labels

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        """A row for each trial, the best complete one first, with a column for each field of a recipe."""
        members = {each["trial"] for each in self.scores["members"]}
        rows = [
            {"trial": each["number"], "member": each["number"] in members}
            | {key: each[key] for key in ("state", "folds_done", "score")}
            | {
                f"score_{name}": score
                for name, score in each["target_scores"].items()
                if len(self.scores["metrics"]) > 1
            }
            | each["recipe"]
            for each in _json_of("status", self._its_sweep)["trials"]
        ]
        rows.sort(key=lambda row: (row["state"] != "complete", row["score"] is None, -(row["score"] or 0)))
        return pd.DataFrame(rows)

    def compare(self, **options: Any) -> pd.DataFrame:
        """The `rows` of `compare --json`. Each option is one of its flags."""
        return pd.DataFrame(_json_of("compare", [*self._its_sweep, *as_flags(options)])["rows"])

    def oof(self, **options: Any) -> pd.DataFrame:
        """The table of `oof`. Each option is one of its flags."""
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "oof.parquet")
            _json_of("oof", [*self._its_sweep, *self._choice, *as_flags({"output": path, **options})])
            return pd.read_parquet(path)

    @property
    def _its_sweep(self) -> list[str]:
        workspace = Workspace(self.path.parents[3])
        if (sweep := workspace.sweep_behind(self.path)) is None:
            raise UserError(f"The sweep behind {self.path} is gone.")
        return [self.scores["task"], *as_flags({"sweep": sweep.name, "workspace": workspace.root})]


def train(
    frame: pd.DataFrame,
    text: str | Sequence[str],
    label: str | Sequence[str],
    *,
    test: pd.DataFrame | None = None,
    name: str = "table",
    workspace: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Trained:
    """Sweep `frame` and build its ensemble. Each option is a flag of `sweep` or `ensemble`, with _ for -."""
    name, where = safe_name(name), list(as_flags({"workspace": workspace}))
    for_ensemble = {key: options.pop(key) for key in ENSEMBLE_OPTIONS if key in options}
    with tempfile.TemporaryDirectory() as scratch:
        table = write_table(frame, Path(scratch, f"{name}.jsonl"))
        if test is not None:
            options["test"] = write_table(test, Path(scratch, f"{name}-test.jsonl"))
        if isinstance(options.get("extra"), pd.DataFrame):
            options["extra"] = write_table(options["extra"], Path(scratch, f"{name}-extra.jsonl"))
        # Named, since each call's table is another file, and the result is of this call's sweep alone.
        _run(
            "sweep", [str(table), *as_flags({"name": name, "text": text, "label": label, **options}), *where]
        )
        scores = _json_of("ensemble", [name, *as_flags(for_ensemble), *where])
    choice = list(as_flags({key: for_ensemble.get(key) for key in MEMBER_OPTIONS}))
    return Trained(scores, frame, choice, for_ensemble.get("device"))


def _json_of(command: str, arguments: Sequence[str]) -> Any:
    with tempfile.TemporaryFile("w+", encoding="utf-8") as printed:
        _run(command, [*arguments, "--json"], printed)
        printed.seek(0)
        return json.load(printed)


def _run(command: str, arguments: Sequence[str], stdout: IO[str] | None = None) -> None:
    """Prints what the command says, and raises what stopped it."""
    process = subprocess.Popen(
        [sys.executable, "-m", f"orchestrator.{command}", *arguments],
        stdout=stdout or subprocess.PIPE,
        stderr=subprocess.PIPE if stdout else subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        # A notebook names a backend for its own plots, which another process may be unable to load.
        env=os.environ | {"PYTHONIOENCODING": "utf-8", "MPLBACKEND": "agg"},
    )
    message = ""
    with process:
        try:
            for line in process.stdout or process.stderr or ():
                if message or line.startswith(ERROR):
                    message += line
                else:
                    print(line, end="", flush=True)
        except BaseException:
            # A notebook's interrupt reaches this process alone.
            process.terminate()
            process.communicate()
            raise
    if process.returncode:
        cause = message.removeprefix(ERROR).strip() or f"`{command}` ended with status {process.returncode}."
        raise (UserError if process.returncode == 2 else SweepError)(cause)


def _label_values(frame: pd.DataFrame, ensemble: Path) -> dict[str, dict[str, Any]]:
    columns = {str(name): column for name, column in frame.items()}
    return {
        target.name: {label_key(str(value)): value for value in columns[target.name].dropna().unique()}
        for target in read_manifest(ensemble).targets.scored
        if target.kind != "multilabel"
        and target.name in columns
        and pd.api.types.is_numeric_dtype(columns[target.name].infer_objects())
    }
