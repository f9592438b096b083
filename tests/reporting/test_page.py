import base64
import hashlib
import io
import shutil
from dataclasses import astuple, replace

import numpy as np
import pytest

from orchestrator.ensembling.heldout import score_split
from orchestrator.ensembling.saving import save
from orchestrator.reporting import thresholds
from orchestrator.reporting.plots import plots, sizes_chart
from orchestrator.reporting.sizes import ensemble_sizes
from orchestrator.serving.ensemble import Ensemble
from orchestrator.serving.speed import Speed
from orchestrator.storage.records import Sample
from orchestrator.targets import Target, Targets
from orchestrator.voting.costs import Cost
from tests.reporting.made_up import DESIGN, report, result_of, rows_of, split_of, swept
from tests.sweeping import LEARNS, plan, run_trials
from tests.voting.examples import BINARY, FAMILY, LABELS

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error:Glyph")

ODD = ("<b>", "a/b (c)%", "$x^$", "ύβρις", "辱骂", "إساءة", '"><script>')


def perfect_split(targets, truth):
    """The vote and the best trial are always right, and TF-IDF never gives a label."""
    return split_of(targets, truth, truth)


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """Markup and other scripts wherever a user's words go, and a wrong label on the first row."""
    folder, targets = tmp_path_factory.mktemp("odd"), Targets((Target("<u>类</u>", "multiclass", ODD),))
    rows = rows_of(targets, 140)
    believed = rows.labels.copy()
    rows.labels[0], believed[0] = np.eye(7)[0], 3 * np.eye(7)[4] - 1
    # TF-IDF cannot read half of a surrogate pair, which the readers replace.
    chosen = result_of(swept(folder / "plain", targets, rows, signals=(3,), believed=believed))
    rows = replace(rows, ids=("<s>007", *rows.ids[1:]), texts=("<iframe>\ud800" + "x" * 999, *rows.texts[1:]))
    sweep = swept(folder, targets, rows, signals=(3,), believed=believed)
    heldout = {"<em>": perfect_split(targets, rows.labels)}
    result = replace(chosen, task="</title><form>", heldout=heldout)
    return result, report(folder, sweep, result)


def test_users_words_stay_text(odd):
    _, page = odd
    assert not {tag for tag, _ in page.tags} & {"script", "iframe", "form", "u", "s", "em"}
    assert "</title><form>" in page.words("top") and "Held-out split <em>" in page.words("scores")
    assert all(label in page.words(section) for label in ODD for section in ("labels", "thresholds"))


def test_it_fetches_nothing_and_its_policy_admits_only_its_own_style(odd):
    _, page = odd
    [policy] = [attributes["content"] for _, attributes in page.tags if "http-equiv" in attributes]
    own = base64.b64encode(hashlib.sha256(page.style.encode()).digest()).decode()
    assert policy.startswith(f"default-src 'none'; img-src data:; style-src 'sha256-{own}';")
    addresses = [each[name] for _, each in page.tags for name in ("src", "href") if name in each]
    assert addresses and all(address.startswith(("data:image/", "#")) for address in addresses)
    assert not any("style" in attributes for _, attributes in page.tags)


def test_a_wrong_label_is_listed_with_its_text_clipped(odd):
    _, page = odd
    assert page.rows("suspects") == [["<s>007", "<iframe>?" + "x" * 391 + "…", "<b>", "辱骂", "1.000"]]
    assert ("td", {"class": "quoted", "dir": "auto"}) in page.tags


def test_one_trial_is_not_made_to_say_more_than_it_can(odd):
    _, page = odd
    assert "Too few trials" in page.words("settings") and "no sizes to compare" in page.words("sizes")
    assert "The vote gives the same labels as the best single trial." in page.words("tests")
    assert page.rows("sizes")[0][2:] == ["unknown", "", "", "trial 0"]


def test_a_held_out_split_has_its_own_paired_tests(odd):
    assert [row[:4] for row in odd[1].rows("tests")[2:]] == [
        ["the best single trial", "+0.000", "+0.000 to +0.000", "1.000"],
        ["the TF-IDF baseline", "+1.000", "+1.000 to +1.000", "≤ 0.001"],
    ]


def test_a_png_numbers_the_labels_that_its_font_lacks(odd):
    figure = dict(plots(odd[0]))["heldout-<em>"]
    figure.savefig(io.BytesIO(), format="png", dpi=20)
    assert [tick.get_text() for tick in figure.axes[1].get_yticklabels()] == [*ODD[:4], "label 5", *ODD[5:]]


def test_a_trained_hierarchy_shows_the_scores_that_were_printed(tmp_path, tiny, made_up_data):
    parameters = LEARNS | {"encoder": tiny["bert"], "tuned_layers": 0}
    planner = run_trials(
        plan(tmp_path, "olid", made_up_data, parameters, recipes=[{"epochs": 2}, {"epochs": 3}])
    )
    sweep, result = planner.sweep, result_of(planner.sweep)
    ensemble = Ensemble(save(planner.job_builder.workspace, sweep, result.choice, "tweet"))
    split = score_split(ensemble, sweep, result.choice, "2019", sweep.heldout()["2019"], lambda done: None)
    page = report(tmp_path, sweep, replace(result, heldout={"2019": split}))
    votes = [row[3:5] for row in page.rows("scores") if row[0] == "Hard vote (saved)"]
    assert [score for score, _ in votes[:3]] == [
        f"{each.score:.3f}" for each in result.choice.estimates["hard_vote"].values()
    ]
    assert votes[3:] == [
        [f"{each.score:.3f}", f"{each.low:.3f} to {each.high:.3f}"]
        for each in split.systems["hard_vote"].values()
    ]
    assert "where subtask_a is OFF" in page.words("top")
    assert [row[0] for row in page.rows("sizes")] == ["--top 1", "--top 2", "Saved"]


def test_a_listed_system_with_one_fold_names_the_right_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("orchestrator.reporting.examples.MOST_EXAMPLES", 2)
    rows = rows_of(BINARY, 150)
    believed = rows.labels.copy()
    # Row 1 is in a fold that is not validated.
    believed[[30, 60, 90, 1], 0], rows.labels[[30, 60, 90, 1]] = [1.9, 2.5, 2, 3], 0
    design = replace(DESIGN, validated_folds=1, threshold=0.5, system="paper", listed=1)
    page = report(tmp_path, swept(tmp_path, BINARY, rows, (3,), believed, design))
    assert [row[:4] for row in page.rows("suspects")] == [
        ["id60", "text 60", "no", "yes"],
        ["id90", "text 90", "no", "yes"],
    ]
    assert "On 3 training rows" in page.words("suspects") and "no held-out split" in page.words("scores")


def test_partly_labelled_rows_and_a_choice_per_label(tmp_path):
    rows = rows_of(FAMILY, 240)
    rows.labels[::4, 1:] = np.nan
    sweep = swept(tmp_path, FAMILY, rows)
    result = result_of(sweep, per="label")
    unlabelled = perfect_split(FAMILY, np.full((5, 3), np.nan, dtype=np.float32))
    page = report(tmp_path, sweep, replace(result, heldout={"blind": unlabelled}))
    [x] = [row for row in page.rows("labels") if row[0] == "x"]
    support, scores = int(np.nansum(rows.labels[:, 1])), result.choice.estimates["hard_vote"]["tags"]
    found = support - int(x[2])
    assert int(x[1]) == support and 2 * found / (found + int(x[3]) + support) == scores.per_label["x"].f1
    assert "no labels to score" in page.words("scores") and "for each label" in page.words("sizes")


def test_tfidf_alone_on_a_sample_leads_with_the_verdict(tmp_path):
    rows = rows_of(BINARY, 120)
    rows = replace(rows, texts=tuple("buy pills" if label else "see you" for label in rows.labels[:, 0]))
    sweep = swept(tmp_path, BINARY, rows, signals=(0,), sample=Sample(0.5, np.arange(120) < 60))
    page = report(tmp_path, sweep, result_of(sweep, with_tfidf=True))
    top = page.words("top")
    assert top.index("No encoder beats TF-IDF") < top.index("60 training rows, sampled from 120")
    assert [row[0][:6] for row in page.rows("members")] == ["TF-IDF"]


def test_other_sizes_have_no_speed_once_the_encoder_is_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(thresholds, "MOST_PANELS", 1)
    sweep = swept(tmp_path, LABELS, rows_of(LABELS, 90))
    shutil.rmtree(tmp_path / "cache")
    rows = report(tmp_path, sweep, replace(result_of(sweep), speed=Speed(20, 45, 80))).rows("sizes")
    assert [row[2:5] for row in rows] == [["unknown", "", ""], *[["20 ms", "45 ms", "80.0"]] * 2]


def test_other_sizes_differ_from_the_saved_ensemble_by_their_parts(tmp_path):
    sweep = swept(tmp_path, LABELS, rows_of(LABELS, 90))
    cost = Cost({"trunk": np.array([0.010, 0.030, 0.005])}, np.array([0.004, 0.005, 0.002]))
    sizes = ensemble_sizes(LABELS, result_of(sweep).choice, Speed(20, 45, 100), lambda _: {0: cost, 1: cost})
    assert astuple(sizes.steps[0].speed) == pytest.approx((16, 40, 125)) and sizes_chart(sizes)


def test_a_thousand_classes_get_every_row_but_few_pictures(tmp_path, monkeypatch):
    monkeypatch.setattr(thresholds, "MOST_PANELS", 2)
    monkeypatch.setattr("orchestrator.reporting.sizes.MOST_CELLS", 150_000)
    targets = Targets((Target("queue", "multiclass", tuple(f"q{n}" for n in range(1000))),))
    rows = rows_of(targets, 180)
    # TF-IDF gives up at once on texts with no words.
    rows = replace(rows, texts=("",) * 180)
    page = report(tmp_path, swept(tmp_path, targets, rows, design=replace(DESIGN, threshold=0.5)))
    assert len(page.rows("labels")) == 1000 + 15 and "The commonest mix-ups" in page.words("labels")
    assert "the 2 commonest of 1,000 labels" in page.words("thresholds")
    assert "would take too long" in page.words("sizes")
