from dataclasses import replace

from orchestrator.ensembling.choice import choose
from orchestrator.recipe import Features, LinearRecipe
from orchestrator.search.retention import Retention
from orchestrator.voting.ranking import selection_groups, shortlist
from orchestrator.voting.selection import SHORTLIST, Rule
from tests.reporting.made_up import FOLDS, rows_of, swept
from tests.voting.examples import BINARY_MACRO


def test_the_best_of_an_unlike_family_is_shortlisted_and_keeps_its_weights(tmp_path):
    best, second = SHORTLIST, SHORTLIST + 1
    sweep = swept(tmp_path, BINARY_MACRO, rows_of(BINARY_MACRO, 300), signals=[2] * SHORTLIST + [1, 0.3])
    for trial in sweep.trials():
        if trial.number >= best:
            sweep.save_trial(replace(trial, recipe=LinearRecipe((Features("small", (trial.number,)),))))
        for fold in range(FOLDS):
            sweep.weights_file(trial.number, fold).write_bytes(b"weights")
    Retention(sweep, 10**9, print).apply(sweep.trials())
    kept = {trial.number for trial in sweep.trials() if sweep.kept_weights(trial.number)}
    assert len(kept) == SHORTLIST and best in kept and second not in kept

    scores = choose(sweep, Rule(), with_tfidf=False).selector.selection(None, None).all_scores
    [units] = selection_groups(BINARY_MACRO, "task")
    assert {each.trial for each in shortlist(units, scores, [], SHORTLIST)} == kept
