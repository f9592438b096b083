import numpy as np
import pytest

from orchestrator.distilling.lessons import consensus, labelled_lessons
from orchestrator.serving.manifest import Manifest, SavedMember
from orchestrator.targets import Target, Targets
from orchestrator.voting.selection import Member
from orchestrator.voting.votes import Ballot
from tests.sweeping import LEARNS, plan, run_trials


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
    [trial], width = sweep.trials(), sweep.targets.width
    member = Member(0, np.full(width, 0.5, dtype=np.float32), tuple(range(width)))
    manifest = Manifest("olid", sweep.targets, (), ("text",), (SavedMember(member, trial.recipe, 0, (0,)),))
    lessons, labels = labelled_lessons(sweep, manifest), sweep.train.labels

    expected = labels[:, 0].copy()
    expected[sweep.validated] += sweep.out_of_fold(0, trial.folds_done)[:, 0]
    expected[sweep.validated] /= 2
    assert lessons.texts == sweep.train.texts
    np.testing.assert_allclose(lessons.soft_labels[:, 0], expected, atol=1e-5)
    np.testing.assert_array_equal(np.isnan(lessons.soft_labels), np.isnan(labels))
