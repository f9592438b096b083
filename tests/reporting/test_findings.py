from dataclasses import replace

import numpy as np
import pytest

from orchestrator.recipe import Recipe
from orchestrator.reporting.evidence import RivalComparison
from orchestrator.reporting.setting_charts import focal_chart, slice_chart
from orchestrator.reporting.settings import ValueGroup, what_mattered
from orchestrator.reporting.sizes import Size, Sizes
from orchestrator.serving.speed import Speed
from orchestrator.storage.records import Trial
from orchestrator.voting.intervals import Difference


def test_a_pruned_trials_score_moves_as_the_complete_ones_did_on_the_folds_that_it_lacks():
    plain, focal = Recipe("small"), Recipe.of("small", loss="focal", alpha=0.25, gamma=2.0)
    findings = what_mattered(
        [
            Trial(0, plain, "", state="complete", history=(0.1, 0.5, 0.9)),
            Trial(1, focal, "", state="pruned", history=(0.9, 0.2)),
            Trial(
                2,
                Recipe.of(**focal.settings() | {"gamma": 1.0}),
                "",
                state="complete",
                history=(0.1, 0.6, 0.8),
            ),
            Trial(3, replace(plain, only="spam"), "", state="complete", history=(1, 1, 1)),
            Trial(4, plain, "", state="fail", history=(0.3,)),
        ]
    )
    assert (findings.trials, findings.pruned, findings.left_out, findings.importance) == (3, 1, 1, None)
    assert {field.name: field.groups for field in findings.fields} == {
        "loss": [ValueGroup("focal", 2, pytest.approx(0.65)), ValueGroup("plain", 1, 0.9)],
        "gamma": [ValueGroup("1", 1, 0.8), ValueGroup("2", 1, pytest.approx(0.5))],
    }


def test_a_setting_that_gets_trials_pruned_matters_though_their_one_fold_is_easy():
    generator, trials = np.random.default_rng(0), []
    for number in range(24):
        recipe = Recipe("small", loss="plain" if number % 2 else "focal", dropout=generator.random())
        state, history = ("complete", (0.9, 0.7, 0.6)) if number % 2 else ("pruned", (0.8,))
        trials.append(Trial(number, recipe, "", None, state, tuple(generator.normal(history, 0.01))))
    findings = what_mattered(trials)
    loss = findings.fields[0]
    assert loss.name == "loss" and loss.share > 0.8 and findings.importance.beyond_chance
    assert [group.median for group in loss.groups] == pytest.approx([0.5, 0.6], abs=0.02)


@pytest.mark.parametrize(("alphas", "drawn"), [((0.2, 0.5, 0.8), True), ((0.5,), False)])
def test_focal_loss_gets_a_contour_only_where_both_of_its_parameters_varied(alphas, drawn):
    recipes = [Recipe.of("small", loss="focal", alpha=a, gamma=g) for a in alphas for g in (1, 2, 3)]
    recipes.append(Recipe("small"))
    findings = what_mattered(
        [Trial(n, each, "", None, "complete", (n / 10,)) for n, each in enumerate(recipes)]
    )
    assert len(findings.focal) == 9 * drawn
    images = [slice_chart(field, findings) for field in findings.fields]
    images += [focal_chart(findings.focal)] if drawn else []
    assert len(set(images)) == 2 + 2 * drawn and all(each.startswith("data:image/svg") for each in images)


def test_many_numbers_are_cut_into_thirds_and_words_sort_last():
    recipes = [Recipe("small", epochs=n, tuned_layers="all" if n < 3 else 1) for n in range(1, 7)]
    trials = [Trial(n, recipe, "", state="complete", history=(n,)) for n, recipe in enumerate(recipes)]
    assert [[(g.values, g.median) for g in field.groups] for field in what_mattered(trials).fields] == [
        [("1", 3.5), ("all", 0.5)],
        [("1 to 2", 0.5), ("3 to 4", 2.5), ("5 to 6", 4.5)],
    ]


@pytest.mark.parametrize(
    ("scores", "hint"),
    [
        ((0.5, 0.501, 0.49), "next to nothing: --max-members 1 scores 0.500."),
        ((0.5, 0.53, 0.531), "--max-members 2 gains 0.030 on --max-members 1, at 15 ms a text."),
    ],
)
def test_the_hint_names_the_smallest_cap_that_is_as_good_as_any(scores, hint):
    steps = [
        Size(cap, (), score, Speed(10 * cost, 0, 0))
        for cap, score, cost in zip((1, 2, 3), scores, np.r_[1, 1.5, 2], strict=True)
    ]
    assert hint in Sizes("--max-members", steps[0], steps, None).hint


@pytest.mark.parametrize(
    ("gap", "words"),
    [
        (Difference(0.03, 0.01, 0.05, 0.01), "better than the TF-IDF baseline, by 0.030"),
        (Difference(-0.03, -0.05, -0.01, 0.01), "worse than the TF-IDF baseline, by 0.030"),
        (Difference(-0.01, -0.03, 0.01, 0.3), "0.010 behind the TF-IDF baseline, which could be chance"),
    ],
)
def test_a_difference_is_called_real_only_where_the_test_says_so(gap, words):
    assert words in RivalComparison("tfidf", gap, {}, identical=False).sentence
