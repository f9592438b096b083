import numpy as np
import pytest
from numpy.testing import assert_array_equal

from orchestrator.corpus.profile import label_counts
from orchestrator.errors import UserError

NAN = np.nan
FAMILY = "{top: {labels: [no, yes]}, tags: {kind: multilabel, labels: [x, y], parent: top, when: yes}}"


def lines(*labels):
    return ["text,label", *(f"text {number},{label}" for number, label in enumerate(labels))]


@pytest.mark.parametrize(
    "labels",
    [
        ("1", "2", "10"),
        ("-1", "1"),
        ("no", "yes"),
        ("False", "True"),
        ("0.0", "1.0"),
        ("<b>", "a/b (c)%"),
        ("NA", "None", "NULL"),
    ],
)
def test_labels_stay_as_written(table_task, labels):
    corpus = table_task(lines(*reversed(labels)))
    target = corpus.targets["label"]
    assert target.labels == labels
    assert target.kind == ("binary" if len(labels) == 2 else "multiclass")
    assert_array_equal(target.per_label(corpus.train.labels), np.eye(len(labels))[::-1])


def test_spellings_of_one_class_are_merged_with_a_note(table_task):
    corpus = table_task(lines("Spam", "spam", "spam", "spam ", "ham"))
    assert label_counts(corpus.targets, corpus.train) == {"label": {"ham": 1, "spam": 4}}
    assert corpus.notes == (
        "train.csv: read 'Spam' as 'spam' in label (1 row).",
        "train.csv: read 'spam ' as 'spam' in label (1 row).",
    )


def test_composed_and_full_width_letters_are_one_class(table_task):
    corpus = table_task(lines("café", "café", "cafe\u0301", "ｃａｆé", "tea"))
    assert label_counts(corpus.targets, corpus.train) == {"label": {"café": 4, "tea": 1}}


def test_missing_labels_and_empty_texts_are_kept_and_reported(table_task):
    corpus = table_task([*lines("a", "b", "", "?"), ",a"], "{label: {missing: '?'}}")
    assert_array_equal(corpus.train.labels[:, 0], [0, 1, NAN, NAN, 0])
    assert corpus.notes == (
        "1 empty text in the training rows, kept (id 5).",
        "label is missing on 2 training rows, where it adds no loss (id 3, 4).",
    )


def test_copies_in_another_letter_case_are_reported(table_task):
    corpus = table_task(["text,label", "fine,a", "FINE,a", "poor,b"], test=["text,label", "Poor,b", "new,a"])
    within, across = corpus.notes
    assert within == "An earlier text recurs in 1 training row. Copies share a fold."
    assert "recurs in 1 row of the held-out split test." in across


def test_overlap_with_a_held_out_split_is_reported(table_task):
    corpus = table_task(lines("a", "b"), test=["text,label", "text  1,b", "new,a", "newer,"])
    assert corpus.notes == (
        "A training text, or a near-copy of one, recurs in 1 row of the held-out split test.",
        "No label on 1 row of the held-out split test: not scored.",
    )


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        (lines("a", "a", "A"), None, r"one class only in .*: 'a' \(3 rows\)"),
        (
            lines("a", "b"),
            lines("a", "c", "c"),
            r"test\.csv, line 3: label is 'c' \(2 rows\), which is not in",
        ),
        (lines("a", "b"), ["text", "words"], r"test\.csv has no labels for label"),
        (lines(*range(30)), None, "looks like an id or a text"),
        (lines("", ""), None, "has no labels"),
        (lines(), None, "has no rows"),
        (["text,labels", "one,a"], None, "no column 'label'.* Did you mean 'labels'"),
    ],
)
def test_unusable_labels_are_refused(table_task, train, test, message):
    with pytest.raises(UserError, match=message):
        table_task(train, test=test)


def test_a_multilabel_child_is_zeros_where_excluded_and_missing_where_its_parent_is(table_task):
    corpus = table_task(["text,top,tags", "a,yes,y | x", "b,yes,", "c,no,", "d,,", "e,,y"], FAMILY)
    assert_array_equal(corpus.train.labels, [[1, 1, 1], [1, 0, 0], [0, 0, 0], [NAN, NAN, NAN], [NAN, 0, 1]])


def test_a_child_label_under_an_excluding_parent_names_its_line(table_task):
    with pytest.raises(
        UserError, match=r"train\.csv, line 4: tags has a label, but applies only where top is"
    ):
        table_task(["text,top,tags", '"two', 'lines",yes,x', "b,no,x"], FAMILY)


def test_when_must_name_a_label_of_the_parent(table_task):
    with pytest.raises(UserError, match=r"targets\.tags\.when: top has no label 'yess'"):
        table_task(["text,top,tags", "a,yes,x"], FAMILY.replace("when: yes", "when: yess"))


def test_lists_in_a_single_label_column_are_pointed_out(table_task):
    assert table_task(lines("x", "y", "x|y")).notes == (
        "label: read 'x|y' as one class. If it lists several labels, set `separator: '|'`.",
    )


def test_a_column_per_label(table_task):
    corpus = table_task(["text,x,y", "a,1,0", "b,TRUE,no", "c,,1.0"], "{tags: {columns: [x, y]}}")
    assert_array_equal(corpus.train.labels, [[1, 0], [1, 0], [NAN, 1]])
    with pytest.raises(UserError, match="line 3: y is '2'"):
        table_task(["text,x,y", "a,1,0", "b,0,2"], "{tags: {columns: [x, y]}}")


def test_a_grade_is_scaled_and_a_row_without_one_keeps_its_label(table_task):
    targets = "{label: {labels: [a, b], soft: {column: stars, low: 1, high: 5}}}"
    corpus = table_task(["text,label,stars", "p,a,2", "q,b,", "r,,5"], targets)
    assert_array_equal(corpus.train.soft_labels[:, 0], [0.25, 1, NAN])
    with pytest.raises(UserError, match="line 2: stars is '6'; it must be a number from 1 to 5"):
        table_task(["text,label,stars", "p,a,6"], targets)
