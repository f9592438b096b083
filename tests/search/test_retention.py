import numpy as np
import pytest

from orchestrator.recipe import Recipe
from orchestrator.rows import Corpus, Rows
from orchestrator.search.retention import Retention
from orchestrator.search.scoring import with_next_fold
from orchestrator.storage.records import Design, FoldReport, Trial
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.voting.selection import SHORTLIST, Rule
from tests.voting.examples import BINARY, LABELS, choose_members

WEIGHTS = 100


def begin(folder, targets=BINARY, system=None):
    labels = np.random.default_rng(0).integers(0, 2, (80, targets.width)).astype(np.float32)
    rows = Rows(("",) * 80, ("",) * 80, labels)
    corpus = Corpus(name="task", targets=targets, train=rows, heldout={}, text_columns=("text",), cleaning=())
    return Workspace(folder).begin_sweep(corpus, Design("", 0, 2, 1, None, system), np.arange(80) % 2, None)


def stored(sweep, number, score, state="complete", **fields):
    sweep.fold_folder(number, 0).mkdir(parents=True)
    sweep.weights_file(number, 0).write_bytes(b"w" * WEIGHTS)
    return Trial(number, Recipe(""), "", None, state, (score,), {"spam": score}, **fields)


def save_fold(sweep, number, probabilities):
    sweep.save_fold(
        number, 0, FoldReport([], 0, 0, "", "", 0), probabilities, lambda path: path.write_bytes(b"w")
    )


def holders(sweep):
    return {int(path.parents[1].name) for path in sweep.folder.glob("trials/*/*/model.safetensors")}


def test_hundreds_of_trials_keep_the_weights_of_the_shortlist_alone(tmp_path, monkeypatch):
    sweep, scores, trials = begin(tmp_path), np.random.default_rng(0).random(300), []
    retention, looks, look = Retention(sweep, 10**9, print), [], Sweep.kept_weights
    monkeypatch.setattr(Sweep, "kept_weights", lambda self, trial: looks.append(trial) or look(self, trial))
    for number, score in enumerate(scores):
        trials.append(stored(sweep, number, score))
        looks.clear()
        retention.apply(trials)
        assert len(looks) <= SHORTLIST + 1
    assert holders(sweep) == set(np.argsort(-scores)[:SHORTLIST])


def test_the_limit_drops_the_lowest_first_and_counts_a_running_trial(tmp_path):
    sweep, notes = begin(tmp_path), []
    trials = [stored(sweep, 0, 0.5), stored(sweep, 1, 0.9), stored(sweep, 2, 0.7, "running")]
    trials += [stored(sweep, 3, 0.95, collapsed_folds=(0,)), stored(sweep, 4, 0.1, "waiting")]
    Retention(sweep, 2 * WEIGHTS, notes.append).apply(trials)
    assert holders(sweep) == {1, 2} and "--disk-limit 200B" in notes[0]


def test_a_listed_system_keeps_every_trial(tmp_path):
    sweep = begin(tmp_path, system="listed")
    Retention(sweep, 10**9, print).apply([stored(sweep, n, 0.5, collapsed_folds=(0,)) for n in range(15)])
    assert holders(sweep) == set(range(15))


def test_a_trial_that_is_best_at_one_label_keeps_its_weights(tmp_path):
    sweep, rng, trials = begin(tmp_path, LABELS), np.random.default_rng(1), []
    truth = sweep.train.labels[sweep.validated]
    for number in range(16):
        noise = np.array([0.3, 0.3, 2]) if number else np.array([50, 50, 0])
        given = 1 / (1 + np.exp(0.5 - truth - noise * rng.normal(size=truth.shape)))
        save_fold(sweep, number, given.astype(np.float32))
        trials.append(with_next_fold(sweep, Trial(number, Recipe(""), "")))
    Retention(sweep, 10**9, print).apply(trials)
    candidates = {trial.number: sweep.out_of_fold(trial.number, 1) for trial in trials}
    chosen = {member.trial for member in choose_members(LABELS, truth, candidates, Rule(per="label"))}
    assert sum(trial.score > trials[0].score for trial in trials) >= SHORTLIST
    assert 0 in chosen and chosen <= holders(sweep)


@pytest.mark.parametrize("state", ["waiting", "complete", "pruned", "fail"])
def test_a_checkpoint_stays_only_while_its_trial_waits(tmp_path, state):
    sweep = begin(tmp_path)
    trial = Trial(0, Recipe(""), "", None, state, (0.5,))
    sweep.save_trial(trial)
    for tidy in (lambda: Retention(sweep, 10**9, print).apply([trial]), sweep.drop_temporaries):
        sweep.checkpoint_file(0, 0).touch()
        tidy()
        assert sweep.checkpoint_file(0, 0).exists() == (state == "waiting")


def test_a_fold_that_ends_after_its_trial_was_pruned_leaves_no_weights(tmp_path):
    sweep = begin(tmp_path)
    sweep.save_trial(Trial(0, Recipe(""), "", state="pruned"))
    save_fold(sweep, 0, np.ones((40, 1), np.float32))
    assert not holders(sweep) and sweep.probabilities(0, 0).sum() == 40
