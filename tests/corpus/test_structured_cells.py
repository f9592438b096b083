"""Label cells as annotation tools, pandas, NumPy and R write them: read as what they are, or refused."""

import json
import re
import shlex
from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from orchestrator.cli.from_python import write_table
from orchestrator.corpus.io import limits
from orchestrator.corpus.io.parquet import read_parquet
from orchestrator.corpus.io.texts import TextFile, Wanted
from orchestrator.corpus.load import load_corpus
from orchestrator.errors import UserError
from orchestrator.serving.labeller import with_fields
from tests.corpus.test_blank_labels import stored, typed
from tests.corpus.test_table_flags import counts, lines, load, noted, task, write

NAN = np.nan
NAMES = ("ant", "bee_hive", "cod")
SETS = [["ant"], ["bee_hive"], ["cod"], ["ant", "cod"], ["ant", "bee_hive"], ["bee_hive", "cod"]] * 2
MATRIX = [[name in names for name in NAMES] for names in SETS]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def objects(rows, flags="--label label", name="t.jsonl"):
    write(name, [json.dumps({"text": f"text {number}"} | row) for number, row in enumerate(rows)])
    return load_corpus(task(f"{name} {flags}"), Path())


def result(choices, unit="topic"):
    return {
        "id": "k",
        "from_name": unit,
        "to_name": "t",
        "type": "choices",
        "value": {"choices": choices},
    }


def annotation(*results, **more):
    return {
        "id": 7,
        "completed_by": 1,
        "result": list(results),
        "was_cancelled": False,
        "prediction": {},
    } | more


def in_r(names):
    return names[0] if len(names) == 1 else f"c({', '.join(map(json.dumps, names))})"


VALUES = {
    "label studio, minimal": lambda names: names[0] if len(names) == 1 else {"choices": names},
    "label studio, full": lambda names: [annotation(result(names))],
    "label studio, agreed": lambda names: [annotation(result(names)), annotation(result(names[::-1]))],
    "label studio, skipped": lambda names: [
        annotation(result(["x"]), was_cancelled=True),
        annotation(result(names)),
    ],
    "taxonomy": lambda names: [{"taxonomy": [[name] for name in names]}],
    "doccano": lambda names: [{"label": name, "user": 1, "prob": 0.0} for name in names],
    "spacy": lambda names: {name: float(name in names) for name in NAMES},
    "spacy, nested": lambda names: {"cats": {name: name in names for name in NAMES}},
    "spacy, pairs": lambda names: [{"label": name, "value": int(name in names)} for name in NAMES],
    "true labels alone": lambda names: dict.fromkeys(names, 1),
    "prefixed list": lambda names: [f"__label__{name}" for name in names],
}
SPELLINGS = {
    "tuple": lambda names: repr(tuple(names)),
    "set": lambda names: repr(set(names)),
    "frozenset": lambda names: repr(frozenset(names)),
    "numpy": lambda names: str(np.array(names)),
    "numpy, wrapped": lambda names: np.array2string(np.array(names), max_line_width=8),
    "numpy's repr": lambda names: repr(np.array(names, dtype=object)),
    "numpy's strings": lambda names: repr(list(np.array(names))),
    "numpy's floats": lambda names: repr({name: np.float32(name in names) for name in NAMES}),
    "counter": lambda names: repr(Counter(names)),
    "pandas' index": lambda names: repr(pd.Index(names)),
    "encoded twice": lambda names: json.dumps(json.dumps(names)),
    "no brackets": lambda names: ", ".join(map(repr, names)),
    "r": in_r,
    "r's list": lambda names: f"list({', '.join(map(json.dumps, names))})",
    "postgres": lambda names: f"{{{','.join(names)}}}",
    "no quotes": lambda names: f"[{', '.join(names)}]",
    "round, no quotes": lambda names: f"({', '.join(names)})",
    "flair": lambda names: " ".join(f"__label__{name}" for name in names),
    "hashtags": lambda names: " ".join(f"#{name}" for name in names),
    **{f"joined by {each!r}": each.join for each in ("#", "/", " + ", "&", "\n", "、")},
    **{
        f"{name} as json": lambda names, make=make: text(make(names), json.dumps)
        for name, make in VALUES.items()
    },
    **{
        f"{name} by pandas": lambda names, make=make: text(make(names), repr) for name, make in VALUES.items()
    },
}


def text(value, spell):
    return value if isinstance(value, str) else spell(value)


def assert_sets(corpus):
    assert (corpus.targets["label"].kind, corpus.targets["label"].labels) == ("multilabel", NAMES)
    assert_array_equal(corpus.train.labels, MATRIX)
    assert_array_equal(corpus.heldout["test"].labels, MATRIX[2:4])
    assert "multiclass" not in noted(corpus)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelled_cell_gives_its_labels(spelling):
    cells = list(map(SPELLINGS[spelling], SETS))
    write("test.csv", lines(cells[2:4]))
    flags = "--label label --test test.csv"
    assert_sets(load(lines(cells), flags))


@pytest.mark.parametrize("spelling", ["tuple", "spacy as json", "joined by '#'"])
def test_the_task_file_reads_the_same(spelling):
    cells = list(map(SPELLINGS[spelling], SETS))
    write("t.csv", lines(cells))
    write("test.csv", lines(cells[2:4]))
    assert_sets(stored("t.csv --label label --test test.csv"))


@pytest.mark.parametrize(
    ("start", "between", "end"), [("[", " ", "]"), ("[", "][", "]"), ("<", "><", ">"), ("", " / ", "")]
)
def test_longer_lists_with_no_commas(start, between, end):
    corpus = load(lines(start + between.join(names) + end for names in [*SETS, *[NAMES] * 6]))
    assert counts(corpus)["label"].keys() == set(NAMES)


@pytest.mark.parametrize("shape", VALUES)
def test_a_json_or_parquet_value_gives_its_labels(shape):
    values = list(map(VALUES[shape], SETS))
    write("test.csv", lines(["cod", "ant|cod"]))
    assert_sets(typed(values, "--test test.csv"))
    if not shape.startswith("label studio"):
        assert_sets(typed(values, "--test test.csv", "t.parquet"))


@pytest.mark.parametrize(
    "spelling", [name for name in SPELLINGS if re.search("tuple|studio|spacy|docc|flair", name)]
)
def test_one_label_a_row_is_a_class(spelling):
    target = load(lines(SPELLINGS[spelling]([name]) for name in NAMES)).targets["label"]
    assert (target.kind, target.labels) == ("multiclass", NAMES)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (['c("a", "b")', "a", "character(0)", "NA"], [[1, 1], [1, 0], [0, 0], [NAN, NAN]]),
        (["c(1, 3)", "1:3", "2", "integer(0)"], [[1, 0, 1], [1, 1, 1], [0, 1, 0], [0, 0, 0]]),
        (["{'a', 'b'}", "set()", "nan", ""], [[1, 1], [0, 0], [NAN, NAN], [NAN, NAN]]),
        (["[1 2]", "[ 2 10]", "[]"], [[1, 1, 0], [0, 1, 1], [0, 0, 0]]),
        (["[Other (misc), it's]", "[a: b]"], [[0, 1, 1], [1, 0, 0]]),
        (
            ["{'a': 1, 'b': 1}", "{'a': 0, 'b': 'n/a'}", "{'a': None, 'b': 0}", "{}"],
            [[1, 1], [0, NAN], [NAN, 0], [NAN, NAN]],
        ),
    ],
)
def test_empty_and_missing_values(cells, expected):
    assert_array_equal(load(lines(cells)).train.labels, expected)


@pytest.mark.parametrize(
    "classes",
    [
        ("card_arrival", "card_lost", "lost_pin", "pin_change", "change_card", "card"),
        ("sci.space", "sci.med", "rec.autos", "talk.politics.misc", "misc.forsale"),
        ("R&D", "Sales & Marketing", "Sales", "Sci/Tech", "C#", "C++", "C"),
        ("very bad", "bad", "neutral", "good", "very good", "not good", "not bad", "not very good"),
        ("B-PER", "I-PER", "B-LOC", "I-LOC", "O"),
        ("1", "5", "10", "1-5", "5-10"),
        ("1", "2", "3", "4", "5"),
        ("1.0", "2.0", "3.0", "4.0", "5.0"),
        ("0,0", "1,0"),
        ("0", "0.5", "1"),
        ("1/5", "2/5", "3/5", "4/5", "5/5"),
        ("[0,5]", "(5,10]", "(10,20]"),
        ("en-de", "de-en", "en-fr", "fr-en", "de-fr", "fr-de", "en-en"),
        ("sport", "sport/golf", "sport/golf/open", "sport/ski", "art", "art/film"),
        ("(a) Billing", "[Bug] crash", "(none)", "[P1]", "(other, misc)", "{x}", "'tis"),
        ("toxic", "not toxic"),
        ("far-left", "left", "centre-left", "centre", "centre-right", "right", "far-right"),
        ("very low", "low", "fair low", "fair", "fair high", "high", "very high"),
        ("cat", "dog", "cat-cat", "cat-dog", "dog-cat"),
        ("ROOM#SIZE", "ROOM#PRICE", "BAR#SIZE", "BAR#PRICE", "STAFF#GENERAL"),
        ("1-1-1", "1-1-2", "1-2-1", "2-1-1", "2-2-1"),
        ("H-H-L", "H-L-L", "L-H-H", "L-L-H"),
        ("Low (10%)", "Fair (50%)", "High (90%)"),
    ],
)
def test_the_name_of_a_class_stays_whole(classes):
    corpus = load(lines(classes * 4))
    assert corpus.targets["label"].kind != "multilabel"
    assert counts(corpus)["label"].keys() == set(classes)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["0,0,1", "1,0,0"], "lists of flags"),
        (["0 1", "1 1"], "lists of flags"),
        (["[0. 1. 0.]", "[1. 1. 0.]"], "lists of flags"),
        (["c(TRUE, FALSE)", "c(TRUE, TRUE)"], "lists of flags"),
        (["001", "010", "100", "011"], "lists of flags.* --kind multiclass"),
        (["a:0.8|b:0.3", "a:0.6", "b:0.9"], "names with scores.* --kind multiclass"),
        (["a (80%)", "a (60%)", "b (80%)", "b (70%)"], "names with scores"),
        ([f"0.{digit}" for digit in range(5)] + ["unsure"], "looks like a score"),
        (["[0.1, 0.9]", "[0.5, 0.5]"], "holds scores"),
        (["0.1;0.9", "0.25;0.75"], "holds scores"),
        (["{'a': 0.9, 'b': 0.1}"], "holds scores"),
        (["{'a': 2, 'b': 1}"], "holds scores or counts"),
        (["[('a', 0.9), ('b', 0.1)]"], "holds scores"),
        (["a:0.9,b:0.1", "a:0.2,b:0.8"], "holds scores"),
        (["[{'label': 'a', 'score': 0.9}, {'label': 'b', 'score': 0.1}]"], "holds scores"),
        (['[[0, 5, "PER"]]'], "marks parts of the text"),
        (['[{"start": 0, "end": 5, "labels": ["PER"]}]'], "marks parts of the text"),
        (["['a', 'b']", "['a', 'b"], "line 3: .* cannot be read as one"),
        (["['a' ... 'z']"], "cannot be read as one"),
        (["{'topic': 'a', 'mood': 'b'}"], r"fields topic, mood.* --label label\.topic\.$"),
        (["[" * 5000 + "'a'" + "]" * 5000], "cannot be read as one|nested too deeply"),
        ([f"0.{digit}" for digit in range(10)], "looks like a score"),
        ([f"0,{digit}" for digit in range(1, 10)] + ["0", "1"], "looks like a score"),
        ([f"{tenth / 10:g}".replace(".", ",") for tenth in range(10, 51)], "looks like a score"),
        ([f"{number}%" for number in range(0, 100, 20)], "looks like a score"),
        (["tensor([0, 1])", "tensor([1, 1])"], "lists of flags"),
        (["['a']", "['b']", "['a,b']"], "lists of one item"),
        (["a", "b", "a#b"], "seems to join labels with '#'.* --separator '#'"),
        (["C#", "Go", "R", "Go#R", "C##Go", "C##R"], "seems to join labels with '#'"),
    ],
)
def test_what_is_no_label_is_named(cells, message):
    with pytest.raises(UserError, match=message):
        load(lines(cells * 4))


FOUR = ("ant", "bee", "cod", "doe")


@pytest.mark.parametrize("between", [" ", "-", "_", "::", " and "])
def test_what_names_may_hold_joins_labels_only_in_many_combinations(between):
    cells = [between.join(names) for size in (1, 2, 3) for names in combinations(FOUR, size)]
    assert load(lines(cells)).targets["label"].labels == FOUR


@pytest.mark.parametrize(
    ("cells", "between"),
    [
        (["up", "down", "left", "right", "up-left", "up-right", "down-left", "down-right"], "-"),
        (["ant", "bee", "cod", "ant bee", "ant cod", "bee cod"], " "),
        (["ant", "bee", "ant#cod", "bee#cod"], "#"),
        (["1", "2", "3", "1_2", "1_3", "2_3"], "_"),
        *(
            ([each.join(names) for names in ("a", "ab", "ac", "abc", "ad", "e")], each)
            for each in ("#", "/", " ")
        ),
        *((list(map(each.join, combinations(FOUR, 2))), each) for each in " -_"),
    ],
)
def test_a_doubtful_separator_has_two_readings(cells, between):
    rows, flag = lines(cells * 4), f"--separator {shlex.quote(between)}"
    with pytest.raises(UserError, match=f"{flag}.*--kind multiclass"):
        load(rows)
    assert counts(load(rows, "--label label --kind multiclass"))["label"].keys() == set(cells)
    assert counts(load(rows, f"--label label {flag}"))["label"].keys() == set(
        between.join(cells).split(between)
    )


@pytest.mark.parametrize(
    ("more", "other"), [(["ant;bee"], ";"), (["ant and bee", "ant and cod", "bee and cod"], " and ")]
)
def test_two_separators_are_both_named(more, other):
    rows = lines(["ant", "bee", "cod", "ant,bee", "bee,cod", "ant,cod"] * 4 + more)
    with pytest.raises(UserError, match=f"line 26: .* with ',', and also with '{other}'.* --separator , if"):
        load(rows)
    told = load(rows, "--label label --separator ,")
    assert set(told.targets["label"].labels) == {"ant", "bee", "cod", *more}
    assert f"read '{more[0]}' as one label" in noted(told)


def test_an_answer_with_a_qualifier_is_not_cut_unasked():
    cells = ["Yes", "No", "Yes, surely", "No, surely", "Yes, perhaps", "No, perhaps"]
    rows = lines(cells * 4)
    with pytest.raises(UserError, match=r"--separator ,.*--kind multiclass"):
        load(rows)
    assert counts(load(rows, "--label label --kind multiclass"))["label"].keys() == set(cells)


def test_codes_that_may_be_votes_have_two_readings():
    cells = ["a-a-a", "b-b-b", "a-b-a", "b-b-a", "a-b-b"]
    with pytest.raises(UserError, match=r"name or the votes.*--kind multiclass.*--separator - as well"):
        load(lines(cells))
    flags = "--label label --holdout 0 --kind multiclass"
    assert counts(load(lines(cells), flags))["label"].keys() == set(cells)
    flags += " --separator -"
    for corpus in (load(lines(cells), flags), stored(f"t.csv {flags}")):
        assert (corpus.targets["label"].kind, counts(corpus)) == ("multiclass", {"label": {"a": 2, "b": 3}})


def test_fasttext_s_labels_may_be_joined_by_commas():
    rows = [",".join(f"__label__{name}" for name in names) + " a text" for names in SETS]
    assert_array_equal(load(rows).train.labels, MATRIX)


def test_a_table_whose_texts_have_fasttext_s_prefix_is_a_table():
    corpus = load(["text,label", "__label__x one,a", "__label__x two,b"])
    assert counts(corpus) == {"label": {"a": 1, "b": 1}}


def test_no_flag_cuts_a_structure_or_makes_it_a_class():
    rows = lines(map(SPELLINGS["tuple"], SETS))
    with pytest.raises(UserError, match=r"line 5: .* lists 2 labels.* --kind multilabel"):
        load(rows, "--label label --kind multiclass")
    assert load(rows, "--label label --separator ,").targets["label"].labels == NAMES


@pytest.mark.parametrize(
    "spell",
    [
        json.dumps,
        "|".join,
        " ".join,
        lambda votes: json.dumps([annotation(result([vote])) for vote in votes]),
        lambda votes: repr([{"label": vote, "user": user} for user, vote in enumerate(votes)]),
    ],
)
def test_votes_stop_until_the_kind_says_how_to_count_them(spell):
    rows = lines(spell(list(votes)) for votes in ("aaa", "bab", "aab", "abc", "ccc"))
    with pytest.raises(UserError, match=r"line 3: .* votes .*--kind multiclass.*--kind multilabel"):
        load(rows)
    majority = load(rows, "--label label --kind multiclass")
    assert_array_equal(majority.train.labels, [[1, 0, 0], [0, 1, 0], [1, 0, 0], [NAN] * 3, [0, 0, 1]])
    assert "differ on 3 rows; took the class with most votes, and left 1 tie" in noted(majority)
    assert counts(load(rows, "--label label --kind multilabel")) == {"label": {"a": 4, "b": 3, "c": 2}}


def test_flags_may_be_votes_on_one_question():
    corpus = load(lines(["[0, 1, 1]", "[0, 0, 1]"]), "--label label --kind binary")
    assert corpus.train.labels.tolist() == [[1], [0]]


def test_empty_lists_beside_single_labels_are_counted():
    cells = [["a"], ["b"]] + [[]] * 30
    assert "an empty list (30 rows) as none of the labels" in noted(typed(cells))
    for corpus in (typed(cells, "--missing []"), load(lines(map(repr, cells)), "--label label --missing []")):
        assert (corpus.targets["label"].kind, int(corpus.train.labelled.sum())) == ("binary", 2)


@pytest.mark.parametrize(("spell", "empty"), [("|".join, "''"), ("#".join, "''"), (json.dumps, "'[]'")])
def test_a_long_run_of_blanks_has_two_readings(spell, empty):
    rows = lines(map(spell, SETS + [[]] * 20))
    with pytest.raises(
        UserError, match=f"line 14: .* last 20 rows .*--missing {re.escape(empty)}.*--blank none"
    ):
        load(rows)
    for flag, labelled in ((f"--missing {empty}", 12), ("--blank none", 32)):
        flags = f"--label label --holdout 0 {flag}"
        for corpus in (load(rows, flags), stored(f"t.csv {flags}")):
            assert (corpus.targets["label"].labels, corpus.train.labelled.sum()) == (NAMES, labelled)
    scattered = [each for names in SETS for each in (names, *[[]] * 12)]
    assert load(lines(map(spell, scattered))).train.labelled.all()


def test_label_studio_s_questions_are_picked_by_name():
    given = [("a", "calm"), ("b", "cross"), ("b", "calm")]
    rows = [{"annotations": [annotation(result([topic]), result([mood], "mood"))]} for topic, mood in given]
    rows += [{"annotations": []}, {"annotations": [annotation(result(["a"]), was_cancelled=True)]}]
    with pytest.raises(UserError, match=r"2 questions: topic, mood.* --label annotations\.topic"):
        objects(rows, "--label annotations")
    corpus = objects(rows, "--label annotations.topic --label annotations.mood")
    assert_array_equal(corpus.train.labels, [[0, 0], [1, 1], [1, 0], [NAN, NAN], [NAN, NAN]])


def answered(*pairs, key="label"):
    return [{key: label, "answer": answer} for label, answer in pairs]


def test_prodigy_s_verdicts_on_several_labels():
    rows = answered(("a", "accept"), ("b", "accept"), ("a", "reject"), ("b", "ignore"))
    corpus = objects(rows, "--label label --test t.jsonl")
    for part in (corpus.train, corpus.heldout["test"]):
        assert_array_equal(part.labels, [[0], [1], [NAN], [NAN]])
    assert "`answer` is reject on 1 row and ignore on 1 row" in noted(corpus)
    several = objects(rows, "--label label --kind multilabel")
    assert_array_equal(several.train.labels, [[1, NAN], [NAN, 1], [0, NAN], [NAN, NAN]])


def test_prodigy_s_verdicts_on_one_label_are_two_classes():
    rows = answered(("spam", "accept"), ("spam", "reject"), ("spam", "ignore"))
    corpus = objects(rows)
    assert corpus.targets["label"].labels == ("not spam", "spam")
    assert_array_equal(corpus.train.labels, [[1], [0], [NAN]])
    assert objects(rows, "--label label --kind binary").targets == corpus.targets
    assert_array_equal(objects(rows, "--label answer").train.labels, [[0], [1], [NAN]])


def test_prodigy_s_choices_count_only_where_accepted():
    rows = answered(
        (["a"], "accept"), (["b"], "accept"), (["a", "b"], "reject"), ([], "ignore"), key="accept"
    )
    assert_array_equal(objects(rows, "--label accept").train.labels, [[0], [1], [NAN], [NAN]])


def test_another_table_s_answer_is_no_verdict():
    assert objects(
        answered(("a", "accept"), ("b", "reject"), key="area"), "--label area"
    ).train.labelled.all()


@pytest.mark.parametrize("name", ["t.json", "t.parquet", "frame.jsonl"])
def test_dotted_names_in_training_and_prediction(name):
    rows = [{"data": {"text": word, "meta": {"k.id": word * 2}}, "y": {"topic": word}} for word in "ab"]
    frame = pd.DataFrame(rows)
    if name == "frame.jsonl":
        write_table(frame, Path(name))
    else:
        frame.to_parquet(name) if name == "t.parquet" else frame.to_json(name, orient="records")
    corpus = load_corpus(task(f"{name} --label y.topic --id data.meta.k.id"), Path())
    assert (corpus.train.texts, corpus.train.ids) == (("a", "b"), ("aa", "bb"))
    assert counts(corpus) == {"y.topic": {"a": 1, "b": 1}}
    (batch,) = TextFile(Path(name), Wanted(trained_on=corpus.text_columns)).batches()
    assert [row.text for row in batch] == ["a", "b"]
    assert TextFile(Path(name), Wanted(["data.text"], keep_all=True)).kept_names == list(frame.columns)
    assert with_fields(frame, corpus.text_columns)["data.text"].tolist() == ["a", "b"]


def from_the_hub(labels, feature):
    table = pa.table({"text": [f"text {row}" for row in range(len(labels))], "label": labels})
    features = {"text": {"dtype": "string", "_type": "Value"}, "label": feature}
    pq.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}),
        "t.parquet",
    )
    return load_corpus(task("t.parquet --label label"), Path())


CLASSES = {"names": ["pos", "neg"], "_type": "ClassLabel"}


def test_class_labels_are_named_and_minus_one_is_none():
    corpus = from_the_hub([0, 1, -1], CLASSES)
    assert corpus.targets["label"].labels == ("neg", "pos")
    assert_array_equal(corpus.train.labels, [[1], [0], [NAN]])


@pytest.mark.parametrize("names", [["a", "b", "c", "a|b", "a|c", "b|c"], ["[0, 1]", "[1, 0]", "[1, 1]"]])
def test_a_class_label_is_never_cut(names):
    corpus = from_the_hub(list(range(len(names))) * 3, CLASSES | {"names": names})
    assert counts(corpus) == {"label": dict.fromkeys(names, 3)}


@pytest.mark.parametrize(
    "feature", [{"feature": CLASSES, "_type": "Sequence"}, {"feature": CLASSES, "_type": "List"}, [CLASSES]]
)
def test_class_labels_in_a_sequence(feature):
    corpus = from_the_hub([[0, 1], [0], [], [-1]], feature)
    assert corpus.targets["label"].labels == ("neg", "pos")
    assert_array_equal(corpus.train.labels, [[1, 1], [0, 1], [0, 0], [NAN, NAN]])


@pytest.mark.parametrize("kind", [object, "category"])
def test_parquet_s_size_is_that_of_its_decoded_cells(kind, monkeypatch):
    pd.DataFrame({"text": pd.Series(["word " * 200] * 500, dtype=kind)}).to_parquet("t.parquet")
    monkeypatch.setattr(limits, "MOST_BYTES", 100_000)
    with pytest.raises(UserError, match="more than 100,000 bytes"):
        read_parquet(Path("t.parquet"), whole=True)


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        (["-1", "0", "1", "2"], True),
        (["-1", "1"], False),
        (["-2", "-1", "0"], False),
        (["-1", "0", "1"], False),
        (["-1", *"01" * 10], True),
    ],
)
def test_minus_one_may_be_a_placeholder(cells, said):
    assert ("--missing -1" in noted(load(lines(cells)))) == said


def test_names_may_be_those_of_numbers_from_one():
    write("names.txt", ["joy", "anger", "fear"])
    write("test.csv", lines("12"))
    flags = "--label label --label-names names.txt --test test.csv"
    for corpus in (load(lines("1233"), flags), stored(f"t.csv {flags}")):
        assert counts(corpus) == {"label": {"joy": 1, "anger": 1, "fear": 2}}
        assert counts(corpus, "test") == {"label": {"joy": 1, "anger": 1, "fear": 0}}


def test_teams_are_no_splits():
    teams = ("Training", "Testing", "Development", "Sales")
    assert (
        len(load(["text,label,team", *(f"{team} text,{len(team) % 2},{team}" for team in teams)]).train) == 4
    )


@pytest.mark.parametrize(("flag", "trained"), [("part", 2), ("none", 3)])
def test_a_column_that_marks_test_rows_must_be_named(flag, trained):
    rows = ["text,label,part", "p,a,Train", "q,b,train", "r,b,test"]
    with pytest.raises(UserError, match=r"'train' \(2 rows\), 'test' \(1 row\).*--split part.*--split none"):
        load(rows)
    flags = f"--label label --split {flag}"
    assert len(load(rows, flags).train) == len(stored(f"t.csv {flags}").train) == trained
