"""The console, the report and the JSON say the same of a score, and say what it is a score of."""

import io
import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from orchestrator.cli.output import Output
from orchestrator.cli.scoreboard import print_next_step, print_result, print_student
from orchestrator.distilling.comparison import StudentComparison
from orchestrator.ensembling.heldout import training_copies
from orchestrator.ensembling.result import basis
from orchestrator.errors import DataWarning
from orchestrator.reporting import thresholds
from orchestrator.rows import Corpus
from orchestrator.serving.speed import Speed
from orchestrator.storage.records import Sample
from orchestrator.storage.workspace import Workspace
from orchestrator.targets import Target, Targets
from tests.reporting.made_up import DESIGN, report, result_of, rows_of, split_of, swept
from tests.voting.examples import BINARY, BINARY_MACRO, CHAIN, FAMILY, LABELS, NAN, column, matrix

# `offensive`, `aimed` (0 is "aimed"), and `victim`'s three classes.
TRUTH = matrix(
    [1, 0, 1, 0, 0],
    [1, 0, 0, 1, 0],
    [1, 0, 0, 1, 0],
    [1, 1, NAN, NAN, NAN],
    [0, NAN, NAN, NAN, NAN],
    [0, NAN, NAN, NAN, NAN],
)
# Every child is right where it applies. The first parent misses row 1, and lets in row 4.
VOTED = matrix(
    [1, 0, 1, 0, 0], [0, 0, 0, 1, 0], [1, 0, 0, 1, 0], [1, 1, 1, 0, 0], [1, 0, 1, 0, 0], [0, 0, 0, 0, 1]
)
SHIFT = DataWarning("shift", "On test, far below: 'Ann <script>\x1b[2J [bold]Lee\ud800'.")


def printed(show, *arguments):
    show(Output(file := io.StringIO()), *arguments)
    return [" ".join(line.split()) for line in file.getvalue().splitlines() if line]


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chain")
    sweep = swept(folder, CHAIN, rows_of(CHAIN, 240), signals=(1,))
    result = result_of(sweep)
    split = replace(split_of(CHAIN, TRUTH, VOTED, copies=1), shift=(SHIFT,))
    result = replace(result, heldout={"test": split}, choice=replace(result.choice, verdict="No encoder."))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(thresholds, "MOST_PANELS", 1)
        page = report(folder, sweep, result)
    return SimpleNamespace(result=result, page=page, lines=printed(print_result, result))


def test_end_to_end_a_child_pays_for_its_ancestors_mistakes(chain):
    scores = chain.result.to_json()["heldout"]["test"]
    assert scores["offensive"]["end_to_end"] is None
    assert [(scores[name]["score"], scores[name]["rows"]) for name in ("aimed", "victim")] == [(1, 4), (1, 3)]
    # "aimed" has 2 hits, a miss and a false alarm; "person" 1 hit and a false alarm; "group" 1 and a miss.
    for name, expected in {"aimed": (2 / 3 + 1) / 2, "victim": 2 / 3}.items():
        whole = scores[name]["end_to_end"]
        assert (whole["rows"], whole["score"]) == (6, pytest.approx(expected))
        assert whole["low"] < whole["score"] <= whole["high"]


def test_a_child_says_which_rows_it_is_scored_on(chain):
    estimate = chain.result.to_json()["estimate_details"]["aimed"]
    assert estimate["rows"] < estimate["end_to_end"]["rows"] == 240
    for words in (" ".join(chain.lines), chain.page.words("top"), chain.page.words("scores")):
        assert "4 rows that it applies to, as if offensive were known" in words
        assert "End to end, after the vote for offensive: 0.833 on 6 rows" in words
        assert f"{estimate['rows']} rows that it applies to" in words
        assert f"{estimate['end_to_end']['score']:.3f} on 240 rows" in words


def test_a_tree_and_a_multi_label_child_are_not_scored_as_if_the_parent_were_known():
    under = (("no",), ("no",), ("yes",))
    leaf = Target("leaf", "multiclass", ("a", "b", "c"), parent="spam", when=("no", "yes"), under=under)
    for targets, truth, voted, words in (
        (
            Targets((*BINARY, leaf)),
            [[0, 1, 0, 0], [1, 0, 0, 1]],
            [[0, 1, 0, 0]] * 2,
            "classes under the vote",
        ),
        (FAMILY, [[1, 1, 0], [1, 0, 1]], [[1, 1, 0], [0, 0, 1]], "after the vote for spam"),
    ):
        child = targets.scored[-1]
        own = split_of(targets, matrix(*truth), matrix(*voted)).breakdowns[child.name]
        assert words in basis(targets, child, own) and own.end_to_end.score == own.score < 1


def test_a_child_with_no_labels_or_an_auxiliary_parent_has_no_end_to_end_score():
    assert list(split_of(CHAIN, TRUTH * matrix(1, NAN, NAN, NAN, NAN), VOTED).breakdowns) == ["offensive"]
    targets = Targets((replace(CHAIN["offensive"], auxiliary=True), *CHAIN.members[1:]))
    own = split_of(targets, TRUTH, VOTED * matrix(NAN, 1, 1, 1, 1)).breakdowns["aimed"]
    assert own.end_to_end is None and basis(targets, targets["aimed"], own) == "4 rows"


def test_each_class_of_a_binary_target_has_its_own_line(chain):
    # Their mean precision is 0.625.
    no, yes = "0.500 0.500 0.500", "0.750 0.750 0.750"
    assert {f"no 2 {no}", f"yes 4 {yes}", "Mean precision Mean recall Macro-F1 95% interval"} <= {
        *chain.lines
    }
    rows = [" ".join(row).strip() for row in chain.page.rows("scores")]
    assert {f"no 2 rows {no}", f"yes 4 rows {yes}"} <= {*rows}
    assert "Mean precision" in chain.page.words("scores")


def test_the_students_table_has_a_line_for_each_class_too():
    truth = column(1, 1, 0, 0, 0, 0)
    models = {"student": column(1, 1, 1, 1, 0, 0), "ensemble": truth}
    heldout = {name: split_of(BINARY_MACRO, truth, voted).breakdowns for name, voted in models.items()}
    lines = printed(
        print_student,
        BINARY_MACRO,
        StudentComparison({"dev": heldout}, {"student": Speed(1, 2, 2), "ensemble": Speed(3, 4, 1)}),
    )
    at = lines.index("Student, label by label")
    assert lines[at + 3 : at + 5] == ["no 4 1.000 0.500 0.667", "yes 2 0.500 1.000 0.667"]
    assert "yes 2 1.000 1.000 1.000" in lines[lines.index("Ensemble, label by label") :]


def test_labels_left_out_of_a_mean_are_named(chain):
    assert chain.result.to_json()["heldout"]["test"]["victim"]["left_out"] == ["other"]
    for words in (" ".join(chain.lines), chain.page.words("top"), chain.page.words("scores")):
        assert "Neither given nor predicted, and so left out of the mean: other." in words
    assert ["other", "0", "0", "0", "left out of the mean", "", ""] in chain.page.rows("labels")
    assert not any(line.startswith("other 0") for line in chain.lines)


def test_the_score_is_also_given_without_copies_of_training_rows(chain):
    scores = chain.result.to_json()["heldout"]["test"]["offensive"]
    rest = scores["without_copies"]
    assert (scores["score"], rest["rows"], rest["score"]) == pytest.approx((0.625, 5, (1 / 2 + 2 / 3) / 2))
    for words in (" ".join(chain.lines), chain.page.words("top"), chain.page.words("scores")):
        assert "Without the 1 row with a copy or near-copy in training: 0.583 on 5 rows" in words


@pytest.mark.parametrize(
    ("positives", "copies", "rest", "warning"),
    [
        (50, 0, None, None),
        (50, 1, 99, None),
        (50, 10, 90, "on the 90 that are not copies"),
        (4, 2, 98, "scores 0.857 on all 100 rows, and 0.667 on the 98"),
        (50, 100, 0, "all its rows are copies"),
    ],
)
def test_copies_get_a_warning_where_they_are_many_or_flatter(chain, positives, copies, rest, warning):
    truth, voted = (column(*(np.arange(100) < count)) for count in (positives, positives - 1))
    split = split_of(BINARY, truth, voted, copies)
    own = split.breakdowns["spam"].without_copies
    assert (own and own.rows) == rest
    found = [
        each for each in replace(chain.result, heldout={"dev": split}).warnings if each.kind == "overlap"
    ]
    assert [warning in each.message for each in found] == [True] * bool(warning)


def test_copies_are_sought_among_sampled_spare_and_weak_rows(tmp_path):
    texts = ("The parcel came late", "My card was charged twice", "I cannot log in")
    rows = replace(rows_of(LABELS, 3), texts=texts)
    corpus = Corpus("made-up", LABELS, rows.take([0, 1]), extra=rows.take([2]))
    sample = Sample(0.5, np.array([True, False]))
    sweep = Workspace(tmp_path).begin_sweep(corpus, DESIGN, np.zeros(1, dtype=np.int64), sample)
    asked = [*(f"{text.upper()}." for text in texts), "Where is my refund", ""]
    assert training_copies(sweep, asked).tolist() == [True, True, True, False, False]


def test_warnings_come_first_and_their_quotes_stay_text(chain):
    warnings = chain.result.to_json()["warnings"]
    assert [each["kind"] for each in warnings] == ["shift", "overlap", "no_encoder_gain"]
    assert warnings[0]["message"] == SHIFT.message
    escaped = r"Warning: On test, far below: 'Ann <script>\x1b[2J [bold]Lee\ud800'."
    assert chain.lines[:4] == [escaped, "Warning: " + warnings[1]["message"], "No encoder.", "Task: made-up"]
    top = chain.page.words("top")
    assert (
        top.index("'Ann <script>") < top.index("near-copies") < top.index("No encoder.") < top.index("An ens")
    )
    assert "script" not in {tag for tag, _ in chain.page.tags}


def test_what_is_stored_quotes_no_text(chain):
    stored = chain.result.stored_json()
    assert stored["warnings"][0] == {"kind": "shift"} and "Ann" not in json.dumps(stored)


def test_predict_is_the_next_step_only_without_a_shift(chain):
    [line] = printed(print_next_step, chain.result, "predict")
    assert "Next" not in line and "Read the warning" in line
    assert printed(print_next_step, replace(chain.result, heldout={}), "predict") == ["Next: `predict`."]
