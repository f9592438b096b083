"""On saved ensembles with random weights, and files that are labelled from their own predictions."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from orchestrator import UserError, load_ensemble
from orchestrator.recipe import NgramRecipe
from orchestrator.rows import LabelCells, TrainingTable
from orchestrator.serving.manifest import Manifest
from orchestrator.targets import Target, Targets
from orchestrator.voting.operating_points import Goal, OperatingPoint
from orchestrator.voting.relabelling import compared
from tests.reporting.made_up import Page
from tests.serving.ensembles import TEXTS, write_ensemble
from tests.voting.examples import BINARY_MACRO, column, matrix

POINT = OperatingPoint(Goal("remove", "rude", "1", "precision", 0.99, 0.99), 0.5, 0.99)


def changed(folder, **fields):
    replace(Manifest.read(folder), **fields).write(folder)
    return load_ensemble(folder)


@pytest.fixture
def model(tmp_path):
    return changed(write_ensemble(tmp_path / "model", [NgramRecipe(1, False)]), operating_points=(POINT,))


@pytest.fixture
def table(model):
    """Every fifth row's `rude` is against the model's."""
    frame = pd.DataFrame({"text": TEXTS[8:], "forum": ["A", "a ", "b"] * 40})
    said = model.predict(frame, ungated=True)
    rude = (said["rude"] == "1") ^ (frame.index % 5 == 0)
    ways = [";".join(name for name in ("pity", "1.0") if row[name]) for _, row in said.iterrows()]
    return frame.assign(rude=rude.astype(int), aim=said["aim"].where(rude, ""), ways=np.where(rude, ways, ""))


def test_a_column_of_labels_is_never_taken_for_the_missing_text(model, table):
    with pytest.raises(UserError, match=r"which column .* holds the text"):
        model.evaluate(table[["rude"]].assign(id=range(len(table))))


def test_scores_slices_and_points_are_those_of_the_predictions(model, table):
    found, said = model.evaluate(table, by=["forum", "length"]), model.predict(table)
    given, voted = table["rude"].astype(str), said["rude"]
    assert found["rows"] == 120 and found["scores"]["rude"]["score"] == pytest.approx(
        f1_score(given, voted, average="macro")
    )
    assert found["scores"]["aim"]["score"] == 1 > found["end_to_end"]["aim"]["score"]
    forums, b = found["slices"]["forum"], table["forum"] == "b"
    assert {value: each["rows"] for value, each in forums.items()} == {"A": 80, "b": 40}
    assert forums["b"]["scores"]["rude"]["score"] == pytest.approx(
        f1_score(given[b], voted[b], average="macro")
    )
    assert (
        len(found["slices"]["length"]) == 4
        and sum(s["rows"] for s in found["slices"]["length"].values()) == 120
    )
    assert found["operating_points"]["remove"]["precision"] == pytest.approx(
        table["rude"][said["remove"] == 1].mean()
    )
    assert [each["kind"] for each in found["warnings"]] == ["missed_goal"]


def test_labels_as_people_write_them_give_the_same_scores(model, table, tmp_path):
    expected = model.evaluate(table)["scores"]
    lists = table.assign(
        ways=[cell.split(";") if cell else [] for cell in table["ways"]], aim=table["aim"].str.upper()
    )
    flags = table.drop(columns="ways").assign(**{n: table["ways"].str.contains(n) for n in ("1.0", "pity")})
    commas = table.assign(ways=table["ways"].str.replace(";", ", "), aim=table["aim"].replace("", "n/a"))
    commas.rename(columns={"rude": "Verdict"}).to_csv(tmp_path / "week.csv", sep=";", index=False)
    assert model.evaluate(lists)["scores"] == model.evaluate(flags)["scores"] == expected
    assert model.evaluate(tmp_path / "week.csv", label={"rude": "verdict"})["scores"] == expected


def test_labels_are_read_as_the_training_table_had_them(model, table):
    cells = LabelCells("aim", "who", numbered=("yes", "NULL", "007"), first_number=1, missing=("0",))
    numbered = table.drop(columns="aim").assign(who=table["aim"].map({"yes": 1, "NULL": 2, "007": 3, "": 0}))
    again = changed(model.path, table=TrainingTable(label_cells=(cells,)))
    assert again.evaluate(numbered)["scores"] == model.evaluate(table)["scores"]


def test_check_marks_are_understood_where_the_model_does_not_remember_them(model, table):
    marked = table.assign(rude=table["rude"].map({0: "", 1: "1"}))
    assert model.evaluate(marked)["scores"] == model.evaluate(table)["scores"]


def test_a_column_that_nobody_has_filled_in_is_not_scored(model, table):
    found = model.evaluate(table[["text", "rude"]].assign(aim=""))
    assert list(found["scores"]) == list(found["calibration_error"]) == ["rude"]


def test_unseen_labels_are_named_counted_and_wrong(model, table):
    table["rude"] = table["rude"].astype(str)
    table.loc[:5, "rude"], table.loc[table["rude"] == "1", "ways"] = ["Spam", "spam"] * 3, "pity;new"
    found, voted = model.evaluate(table), model.predict(table)["rude"]
    assert found["unseen_labels"] == {"rude": {"Spam": 6}, "ways": {"new": (table["rude"] == "1").sum()}}
    assert found["scores"]["rude"]["score"] == pytest.approx(
        f1_score(table["rude"].str.lower(), voted, average="macro")
    )
    assert (
        "'Spam' (6 rows). Those rows count as mistakes. On the other 114" in found["warnings"][0]["message"]
    )
    assert "rude" not in model.evaluate(table, missing=["rude=Spam", "rude=spam"])["unseen_labels"]


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda table: table[["text"]], {}, "no column for rude. Name it with --label rude=COLUMN"),
        (lambda table: table.assign(rude="maybe"), {}, "holds 'maybe', and the model's labels are '0', '1'"),
        (lambda table: table.assign(aim="yes"), {}, r"aim has a label, but applies only where .* labels\.$"),
        (lambda table: table.assign(rude="", aim="", ways=""), {}, "No row"),
        (lambda table: table, {"by": "froum"}, "Did you mean 'forum'"),
        (lambda table: table, {"label": "forum"}, "Say which target"),
        (lambda table: table, {"label": "aim=nothing"}, "no column 'nothing'"),
        (lambda table: table, {"output": "scores.csv"}, "a web page"),
        (lambda table: table, {"slices": "forum"}, "unrecognized"),
    ],
)
def test_a_mistake_is_refused_before_any_text_is_labelled(model, table, change, options, cause, monkeypatch):
    monkeypatch.setattr(model.labeller, "vote", None)
    with pytest.raises(UserError, match=cause):
        model.evaluate(change(table), **options)


def test_the_command_compares_two_models_and_writes_only_its_report(
    model, table, mixed, here, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    table.loc[1, ["rude", "aim", "ways"]] = None, "", ""
    table.assign(text="<script> " + table["text"], forum="<i>").to_csv("week.csv", index=False)
    before = set(tmp_path.rglob("*"))
    line = "evaluate", "model", "week.csv", "--against", mixed, "--by", "forum", "--json", "-o", "week.html"
    done = here(*line)
    found, theirs = json.loads(done.stdout), load_ensemble(mixed).evaluate("week.csv")
    gap = found["difference"]["rude"]
    assert gap["score"] == pytest.approx(found["scores"]["rude"]["score"] - theirs["scores"]["rude"]["score"])
    assert gap["low"] < gap["score"] < gap["high"] and "1 row with no label, not scored (id 2)" in done.stderr
    assert set(tmp_path.rglob("*")) - before == {tmp_path / "week.html"}
    page = Page((tmp_path / "week.html").read_text())
    tags = {tag for tag, _ in page.tags}
    assert "mark" in tags and "script" not in tags and page.rows("slices")[0][:2] == ["<i>", "119"]
    assert "for the other model" in page.words("top") and (tmp_path / "week.html").stat().st_mode & 0o077 == 0
    here(*line)
    (tmp_path / "week.html").write_text("mine")
    assert "--force" in here(*line, expect=2).stderr


def test_models_are_compared_by_their_labels_names():
    other = Targets((Target("junk", "multiclass", ("YES", "unsure", "No")),))
    truth, theirs = column(1, 1, 0, 0), matrix([1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 1])
    [(score, gap)] = compared(BINARY_MACRO, truth, truth, other, theirs).values()
    assert (score, gap.value) == pytest.approx((5 / 9, 4 / 9))


def test_a_model_with_no_calibration_is_scored_and_says_how_to_get_probabilities(model, table):
    old = changed(model.path, calibration=None, operating_points=())
    assert old.evaluate(table)["scores"] == model.evaluate(table)["scores"]
    for call in (old.predict_proba, old.explain, old.suggest):
        with pytest.raises(
            UserError, match=r"built again to give probabilities. Run `orchestrator ensemble tickets`"
        ):
            call(["pity"])
