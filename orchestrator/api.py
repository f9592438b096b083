"""`sweep` and `ensemble` from a DataFrame.

The commands run as child processes: they take over signals and file descriptors, and set up Ray before it is
imported, none of which a notebook's process can allow.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import pandas as pd

from orchestrator.corpus.task_names import safe_name
from orchestrator.errors import SweepError, UserError
from orchestrator.serving.labeller import Labeller
from orchestrator.shipped import open_folder, read_manifest
from orchestrator.storage.workspace import Workspace
from orchestrator.targets import label_key

MEMBER_OPTIONS = ("max_members", "top", "members", "outside", "per", "no_tfidf")
ENSEMBLE_OPTIONS = (*MEMBER_OPTIONS, "register", "upload_report")
ERROR = "error: "


@dataclass(frozen=True)
class Trained:
    path: Path
    report: Path
    # What `ensemble --json` prints.
    scores: dict[str, Any] = field(repr=False)
    # By target, from a label's key to the value that the DataFrame had for it.
    _values: dict[str, dict[str, Any]] = field(repr=False)
    # The flags that chose its members.
    _choice: tuple[str, ...] = field(default=(), repr=False)

    def predict(
        self,
        texts: Iterable[str | Sequence[str]] | pd.DataFrame,
        ungated: bool = False,
        outside: Mapping[str, pd.DataFrame | Iterable[object]] | None = None,
        each_member: bool = False,
    ) -> pd.DataFrame:
        """As a loaded ensemble's, with labels of the type that they had in the DataFrame."""
        labels = self._ensemble.predict(texts, ungated, outside, each_member)
        for name, values in self._values.items():
            known = {text: values.get(label_key(text), text) for text in labels[name].dropna().unique()}
            labels[name] = labels[name].map(known)
        return labels

    def compare(self, **options: Any) -> pd.DataFrame:
        """The `rows` of `compare --json`. Each option is one of its flags."""
        return pd.DataFrame(_json_of("compare", [*self._its_sweep, *_flags(options)])["rows"])

    def oof(self, **options: Any) -> pd.DataFrame:
        """The table of `oof`. Each option is one of its flags."""
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "oof.parquet")
            _json_of("oof", [*self._its_sweep, *self._choice, *_flags({"output": path, **options})])
            return pd.read_parquet(path)

    @property
    def _its_sweep(self) -> list[str]:
        workspace = Workspace(self.path.parents[3])
        if (sweep := workspace.sweep_behind(self.path)) is None:
            raise UserError(f"The sweep behind {self.path} is gone.")
        return [self.scores["task"], *_flags({"sweep": sweep.name, "workspace": workspace.root})]

    @cached_property
    def _ensemble(self) -> Labeller:
        # The caller named any plug-in that it has.
        return open_folder(self.path, trust_code=True)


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
    name, where = safe_name(name), list(_flags({"workspace": workspace}))
    for_ensemble = {key: options.pop(key) for key in ENSEMBLE_OPTIONS if key in options}
    with tempfile.TemporaryDirectory() as scratch:
        table = _write(frame, Path(scratch, f"{name}.jsonl"))
        if test is not None:
            options["test"] = _write(test, Path(scratch, f"{name}-test.jsonl"))
        if isinstance(options.get("extra"), pd.DataFrame):
            options["extra"] = _write(options["extra"], Path(scratch, f"{name}-extra.jsonl"))
        # Named, since each call's table is another file, and the result is of this call's sweep alone.
        _run("sweep", [str(table), *_flags({"name": name, "text": text, "label": label, **options}), *where])
        scores = _json_of("ensemble", [name, *_flags(for_ensemble), *where])
    path, choice = Path(scores["path"]), {key: for_ensemble.get(key) for key in MEMBER_OPTIONS}
    return Trained(path, Path(scores["report"]), scores, _label_values(frame, path), tuple(_flags(choice)))


def _json_of(command: str, arguments: Sequence[str]) -> Any:
    with tempfile.TemporaryFile("w+", encoding="utf-8") as printed:
        _run(command, [*arguments, "--json"], printed)
        printed.seek(0)
        return json.load(printed)


def _write(frame: pd.DataFrame, path: Path) -> Path:
    """JSON Lines, which holds lists and columns of mixed types. The index stands in for an id column."""
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"Give a pandas DataFrame, not a {type(frame).__name__}.")
    if frame.empty or not frame.columns.is_unique:
        raise UserError("The DataFrame needs rows, and a different name for each column.")
    if "id" not in (str(column).strip().casefold() for column in frame.columns):
        frame = frame.assign(id=[str(key) for key in frame.index])
    frame.to_json(path, orient="records", lines=True, date_format="iso", default_handler=str)
    return path


def _flags(options: Mapping[str, Any]) -> Iterator[str]:
    for key, given in options.items():
        # `from` is a word of Python's, so its option is `from_`.
        flag = f"--{key.rstrip('_').replace('_', '-')}"
        values = (
            given.values() if isinstance(given, Mapping) else given if isinstance(given, list) else [given]
        )
        if any(isinstance(each, pd.DataFrame) for each in values):
            raise UserError(f"Here `{key}` takes the paths of files. Save the DataFrame, and give its path.")
        if isinstance(given, Mapping):
            given = [f"{name}={value}" for name, value in given.items()]
        elif key in ("members", "trials") and isinstance(given, list | tuple):
            given = ",".join(map(str, given))
        if given is True:
            yield flag
        elif given is not None and given is not False:
            many = isinstance(given, Iterable) and not isinstance(given, str)
            yield from (f"{flag}={value}" for value in (given if many else [given]))


def _run(command: str, arguments: Sequence[str], stdout: IO[str] | None = None) -> None:
    """Prints what the command says, and raises what stopped it."""
    process = subprocess.Popen(
        [sys.executable, "-m", f"orchestrator.{command}", *arguments],
        stdout=stdout or subprocess.PIPE,
        stderr=subprocess.PIPE if stdout else subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=os.environ | {"PYTHONIOENCODING": "utf-8"},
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
