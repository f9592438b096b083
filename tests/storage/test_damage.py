"""Each kind of stored file is cut or deleted in turn, and a user does what each message says."""

import json
import random
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from orchestrator import disk, ensemble, export, predict, status
from orchestrator.errors import UserError
from orchestrator.storage.workspace import Workspace
from orchestrator.training.devices import Hardware
from tests.storage.workspaces import sweep_here, write_table
from tests.sweeping import FP32

TASK, SWEEP, SAVED = "runs/tasks/{}", "runs/tasks/{}/sweeps/*", "runs/tasks/{}/ensembles/*"
ENCODER = ("encoder.json", "config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
# By the task that is struck. One's ensemble is of trials, and the other's of TF-IDF.
KINDS = {
    "tickets": {
        "runs": ("workspace.json", "mlflow.db"),
        "runs/cache": (
            *("tokens/*", "trunks/*/*/states-*.npy", "trunks/*/*/keys.npy"),
            *(f"encoders/*/{name}" for name in ENCODER),
        ),
        TASK: ("last-sweep.json", "last-ensemble.json", "limits.json", "task.yaml", "reports/*"),
        SWEEP: (
            *("sweep.json", "call.json", "task.yaml", "optuna.db"),
            *("train.npz", "folds.npy", "heldout.json", "heldout-*.npz", "trials/*/trial.json"),
            *(f"trials/*/fold-*/{name}" for name in ("probabilities.npy", "fold.json", "model.safetensors")),
        ),
        SAVED: ("ensemble.json", "scores.json", "members/*", *(f"encoders/*/{name}" for name in ENCODER)),
        "export": ("export.json", "model.onnx", "model.onnx.data", "tokenizers/*"),
    },
    "words": {
        SWEEP: ("tfidf/*/[12].npy", "tfidf/*/*.safetensors", "tfidf/*/members/*"),
        SAVED: ("tfidf.safetensors", "members/*"),
    },
}
# These are struck in both ways, and the others in one, to save time.
BOTH_WAYS = ("last-sweep.json", "train.npz", "trials/*/trial.json", "trials/*/fold-*/probabilities.npy")
_rng = random.Random(0)
CASES = [
    (task, f"{home.format(task)}/{name}", cut)
    for task, homes in KINDS.items()
    for home, names in homes.items()
    for name in names
    for cut in _rng.sample([True, False], 2 if name in BOTH_WAYS else 1)
]


class User:
    def __init__(self, home, encoder, task):
        self.home, self.encoder, self.task = home, encoder, task
        self.table = home / f"{task}.csv"

    def run(self, command, *arguments):
        line = [*map(str, arguments), "--workspace", str(self.home / "runs")]
        command.main(command.parser().parse_args(line))

    def sweep(self, *flags):
        sweep_here(self.home / "runs", self.encoder, self.table, *flags, trials=2)

    def ensemble(self):
        self.run(ensemble, self.task, *["--top", 2] * (self.task == "tickets"))

    def export(self):
        shutil.rmtree(self.home / "export", ignore_errors=True)
        self.run(export, self.task, "-o", self.home / "export")

    def predict(self, model=None):
        (self.home / "out.csv").unlink(missing_ok=True)
        self.run(predict, model or self.task, self.table, "-o", self.home / "out.csv")
        return (self.home / "out.csv").read_text()

    def trials(self):
        stored = Workspace(self.home / "runs").current_sweep(self.task).trials()
        return [(trial.recipe, trial.state, trial.history) for trial in stored]

    def insists(self, names, action, *arguments):
        """The action works at once, or names the file and works after its remedy."""
        try:
            return action(*arguments)
        except UserError as error:
            message = str(error)
        damaged = names[0]
        assert any(path.name in message for path in names)
        remedies = {
            "`sweep` command again": self.sweep,
            "Delete it": damaged.unlink,
            "`export` again": self.export,
            "the command that saved it": self.ensemble,
            "or run that again": self.export if damaged.parent.name == "export" else self.ensemble,
        }
        [remedy] = [each for words, each in remedies.items() if words in message]
        remedy()
        return action(*arguments)


@pytest.fixture(scope="module")
def whole(tmp_path_factory, tiny, with_database):
    """Two swept tasks, with their ensembles and an export, and a copy of it all."""
    home = tmp_path_factory.mktemp("damage") / "home"
    with_database(home / "runs")
    users = {task: User(home, tiny["bert"], task) for task in KINDS}
    with pytest.MonkeyPatch.context() as patch:
        # So that a fold which `ensemble` trains again comes out the same.
        patch.setattr(Hardware, "detect", lambda: FP32)
        for user, cues in zip(users.values(), (("pity", "plain"), ("unheard", "unknown")), strict=True):
            write_table(user.table, cues=cues)
            user.sweep("--disk-limit", "1GB")
            user.ensemble()
        users["tickets"].export()
        before = {task: (user.trials(), user.predict()) for task, user in users.items()}
        exported = users["tickets"].predict(home / "export")
        # Unlike `shutil`, it keeps hard links, through which one cut reaches several files.
        subprocess.run(["cp", "-a", home, home.with_name("copy")], check=True)
        yield SimpleNamespace(home=home, users=users, before=before, exported=exported)


@pytest.fixture
def stored(whole, without_pictures):
    shutil.rmtree(whole.home)
    subprocess.run(["cp", "-a", whole.home.with_name("copy"), whole.home], check=True)
    return whole


def strike(path, cut, rng):
    if cut:
        with path.open("r+b") as file:
            file.truncate(int(path.stat().st_size * rng.uniform(0.1, 0.9)))
    else:
        path.unlink()


@pytest.mark.parametrize(("task", "pattern", "cut"), CASES)
def test_every_command_works_or_gives_a_remedy_that_works(stored, task, pattern, cut):
    rng = random.Random(f"{pattern} {cut}")
    damaged = rng.choice(sorted(stored.home.glob(pattern)))
    # A cut also reaches the files that are hard links to it.
    files = (path for path in stored.home.rglob("*.safetensors") if cut and path.samefile(damaged))
    names = [damaged, *files]
    strike(damaged, cut, rng)
    user, (trials, labels) = stored.users[task], stored.before[task]

    [other] = (each for each in stored.users.values() if each is not user)
    other.run(status, other.task)
    assert (other.trials(), other.predict()) == stored.before[other.task]
    user.run(disk)

    if damaged.is_relative_to(stored.home / "export"):
        assert user.insists(names, user.predict, stored.home / "export") == stored.exported
        return
    # Whichever comes first meets the damage.
    for action, *arguments in rng.sample([(user.run, status), (user.run, status, task), (user.predict,)], 3):
        user.insists(names, action, *arguments)
    user.insists(names, user.ensemble)
    assert user.predict().count("\n") == labels.count("\n")
    left_out = user.trials() != trials
    user.insists(names, user.sweep)
    if damaged.name == "trial.json":
        assert [state for _, state, _ in user.trials()] == ["complete"] * 2
        return
    if left_out:
        user.ensemble()
    assert (user.trials(), user.predict()) == (trials, labels)


def test_a_new_test_file_leaves_the_earlier_record_and_new_ids_reach_the_report(stored, capsys):
    user, test = stored.users["tickets"], stored.home / "test.csv"

    def record(first_id, seed):
        write_table(user.table, 200, first_id=first_id)
        user.sweep("--test", write_table(test, 20, seed, first_id=5000))
        capsys.readouterr()
        user.run(ensemble, "tickets", "--top", 2, "--json")
        printed = json.loads(capsys.readouterr().out)
        files = Path(printed["path"], "scores.json"), Path(printed["report"])
        return printed["members"], {file: file.read_text() for file in files}

    members, first = record(first_id=1000, seed=1)
    user.run(disk, "--free", "weights")
    same_members, second = record(first_id=2000, seed=2)
    assert members == same_members and not first.keys() & second.keys()
    assert {file: file.read_text() for file in first} == first
    shown = [set(re.findall(r">r([12])\d{3}<", [*each.values()][1])) for each in (first, second)]
    assert shown == [{"1"}, {"2"}]


def test_many_damaged_files_make_one_note(stored, capsys):
    for path in stored.home.glob(f"{SWEEP.format('tickets')}/trials/*/fold-*/probabilities.npy"):
        path.unlink()
    user = stored.users["tickets"]
    user.run(status, "tickets", "--json")
    printed = capsys.readouterr()
    [note] = printed.err.splitlines()
    assert "probabilities.npy and 3 more are damaged or missing" in note
    assert [trial["state"] for trial in json.loads(printed.out)["trials"]] == ["waiting"] * 2
    with pytest.raises(UserError, match=r"probabilities\.npy and 3 more"):
        user.ensemble()


def test_damaged_caches_are_made_again_before_a_fold_reads_them(stored):
    rng, user = random.Random(0), stored.users["tickets"]
    for pattern in ("runs/cache/t*/**/*.np?", f"{SWEEP.format('tickets')}/trials/*/fold-1/fold.json"):
        for path in sorted(stored.home.glob(pattern)):
            strike(path, True, rng)
    user.sweep()
    assert user.trials() == stored.before["tickets"][0]
