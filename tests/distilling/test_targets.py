from types import SimpleNamespace

import numpy as np
import pytest

from orchestrator.distilling.targets import consensus, labelled_targets, unlabelled_targets
from orchestrator.recipe import Recipe
from orchestrator.rows import Rows
from orchestrator.serving.manifest import Manifest, SavedMember
from orchestrator.targets import Target, Targets
from orchestrator.voting.selection import Member
from orchestrator.voting.votes import Ballot
from tests.sweeping import LEARNS, plan, run_trials

PARENT = Target("a", "binary", ("n", "y"))


def manifest_of(targets):
    """One member, with untuned thresholds."""
    member = Member(0, np.full(targets.width, 0.5, dtype=np.float32), tuple(range(targets.width)))
    return Manifest("task", targets, (), ("text",), (SavedMember(member, Recipe(""), 0, (0,)),))


def ballot(probabilities, thresholds):
    return Ballot(np.float32([probabilities]), np.float32(thresholds))


def test_each_voters_threshold_becomes_one_half():
    targets = Targets((Target("a", "binary", ("n", "y")), Target("b", "multiclass", ("p", "q", "r"))))
    one = ballot([0.2, 0.2, 0.2, 0.6], [0.2, 0.25, 0.5, 1.5])
    other = ballot([0.9, np.nan, np.nan, np.nan], [0.75, 0.5, 0.5, 0.5])
    # The other's odds are 9 against a threshold's 3, and so 3 to 1.
    np.testing.assert_allclose(consensus(targets, [one, other]), [[0.625, 0.5, 0.25, 0.25]], rtol=1e-6)


@pytest.mark.parametrize("split", ["folds", "single"])
def test_a_training_row_is_half_its_label_and_half_the_out_of_fold_answer(
    tmp_path, tiny, made_up_data, split
):
    recipe = LEARNS | {"encoder": tiny["bert"], "epochs": 1}
    sweep = run_trials(plan(tmp_path, "olid", made_up_data, recipe, trials=1, split=split)).sweep
    [trial] = sweep.trials()
    transfer_set, labels = labelled_targets(sweep, manifest_of(sweep.targets)), sweep.train.labels

    expected = labels[:, 0].copy()
    expected[sweep.validated] += sweep.out_of_fold(0, trial.folds_done)[:, 0]
    expected[sweep.validated] /= 2
    assert transfer_set.texts == sweep.train.texts
    np.testing.assert_allclose(transfer_set.soft_labels[:, 0], expected, atol=1e-5)
    np.testing.assert_array_equal(np.isnan(transfer_set.soft_labels), np.isnan(labels))


def test_a_grade_below_one_half_does_not_unmake_a_positive_label():
    targets, rows = Targets((PARENT,)), Rows(("1",), ("text",), np.float32([[1]]), np.float32([[0.3]]))
    sweep = SimpleNamespace(
        targets=targets,
        design=SimpleNamespace(validated_folds=2),
        learnable=rows,
        spare=None,
        validated=np.ones(1, dtype=bool),
        out_of_fold=lambda trial, folds: np.float32([[0.6]]),
    )
    transfer_set = labelled_targets(sweep, manifest_of(targets))
    assert transfer_set.labels[0, 0] == 1 and transfer_set.soft_labels[0, 0] == pytest.approx(0.45)


def test_a_multi_label_child_teaches_nothing_where_its_parent_excludes_it():
    targets = Targets((PARENT, Target("b", "multilabel", ("p", "q"), parent="a", when=("y",))))
    answers = {(0, 0): np.float32([[0.9, 0.8, 0.1], [0.1, 0.8, 0.1]])}
    teacher = SimpleNamespace(manifest=manifest_of(targets), answers=lambda texts: [(np.arange(2), answers)])
    transfer_set = unlabelled_targets(teacher, ["one", "two"], lambda done: None)
    np.testing.assert_allclose(transfer_set.soft_labels, [[0.9, 0.8, 0.1], [0.1, np.nan, np.nan]], rtol=1e-5)
