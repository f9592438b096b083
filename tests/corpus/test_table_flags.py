"""From a table and flags, as typed, to a corpus."""

import json
import shlex
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from orchestrator import describe
from orchestrator.cli.flags import task_of
from orchestrator.cli.lookup import stored_name
from orchestrator.corpus.folds import assign_folds
from orchestrator.corpus.load import load_corpus
from orchestrator.corpus.profile import label_counts, target_lines
from orchestrator.corpus.task import task_file_text
from orchestrator.errors import UserError
from orchestrator.rows import pair_texts
from tests.corpus.layouts import write_lines

NAN = np.nan
LEVELS = ["text,rude,aim", "a,no,NULL", "b,yes,person", "c,yes,group", "d,no,NULL"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, rows):
    write_lines(Path(name).absolute(), rows)


def task(line):
    return task_of(describe.parser().parse_args(shlex.split(line)))


def load(rows, flags="--label label"):
    write("t.csv", rows)
    return load_corpus(task(f"t.csv {flags}"), Path("data"))


def lines(cells):
    quoted = (cell.replace('"', '""') for cell in cells)
    return ["text,label", *(f'text {number},"{cell}"' for number, cell in enumerate(quoted))]


def counts(corpus, split=None):
    return label_counts(corpus.targets, corpus.heldout[split] if split else corpus.train)


def noted(corpus):
    return "\n".join(corpus.notes)


def test_several_texts_and_targets_on_partly_labelled_rows():
    rows = [
        "key,Subject,body,queue,urgent",
        "007,Hi,late,post,no",
        "008,,broken,repair,",
        "009,Bill,,pay,yes",
    ]
    corpus = load(rows, "--text subject --text body --label queue --label urgent --id key")
    assert (corpus.name, corpus.text_columns) == ("t", ("subject", "body"))
    texts = tuple(map(pair_texts, [("Hi", "late"), ("", "broken"), ("Bill", "")]))
    assert (corpus.train.ids, corpus.train.texts) == (("007", "008", "009"), texts)
    assert_array_equal(corpus.train.labels, [[0, 1, 0, 0], [0, 0, 1, NAN], [1, 0, 0, 1]])
    assert target_lines(corpus.targets) == [
        "queue: multi-class, 3 classes (pay, post, repair), scored by macro-F1.",
        "urgent: binary (no, yes), scored by macro-F1.",
    ]


def test_json_lists_need_no_other_evidence():
    write("t.jsonl", [json.dumps({"text": "words", "tags": tags}) for tags in (["a"], ["b", "c"])])
    assert counts(load_corpus(task("t.jsonl --label tags"), Path())) == {"tags": {"a": 1, "b": 1, "c": 1}}


def test_a_usual_text_column_is_found_and_named():
    corpus = load(["Body,label", "one,a", "two,b"])
    assert corpus.train.texts == ("one", "two")
    assert "Took body as the text" in noted(corpus)


@pytest.mark.parametrize(
    "spell",
    ["|".join, ",".join, "; ".join, json.dumps, repr, lambda names: str(np.array(names, dtype=str))],
)
def test_joined_labels_are_found(spell):
    sets = [["é x", "y"], ["y"], ["z", "é x"], ["y", "z"], [], ["z"]]
    corpus = load(lines(map(spell, sets)), "--label label --holdout 0")
    target = corpus.targets["label"]
    assert (target.kind, target.labels) == ("multilabel", ("y", "z", "é x"))
    assert_array_equal(corpus.train.labels, [[label in row for label in target.labels] for row in sets])
    assert "as 2 labels" in noted(corpus)


@pytest.mark.parametrize(
    "classes",
    [
        ("Billing, refunds", "Delivery"),
        ("Billing", "Billing, refunds", "Delivery"),
        ("home|bills", "home|post", "work|bills", "work|post"),
        ("1", "1,5", "2", "2,5"),
        ("[ham]", "[spam]"),
    ],
)
def test_a_class_with_a_separator_in_its_name_stays_whole(classes):
    target = load(lines(classes * 4)).targets["label"]
    assert target.labels == classes
    assert target.kind != "multilabel"


@pytest.mark.parametrize(
    ("cells", "flags", "found"),
    [
        (["x", "y", "x,y"] * 3, "--kind multi-class", ("x", "x,y", "y")),
        (["x y", "z"], "--separator ' '", ("x", "y", "z")),
        (["x", "y", "x;y"], "--kind label=multilabel", ("x", "y")),
    ],
)
def test_flags_override_what_the_rows_suggest(cells, flags, found):
    assert load(lines(cells), f"--label label {flags}").targets["label"].labels == found


@pytest.mark.parametrize(
    ("flags", "targets"),
    [
        ("--label a --label b --label c", {"labels": ("a", "b", "c")}),
        ("--label a,b,c", {"labels": ("a", "b", "c")}),
        ("--label tags=a,b --label c", {"tags": ("a", "b"), "c": ("0", "1")}),
        ("--label a --label b", dict.fromkeys("ab", ("0", "1"))),
        ("--label a --label b --kind multilabel", {"labels": ("a", "b")}),
        ("--label a --label b --label c --kind binary", dict.fromkeys("abc", ("0", "1"))),
        ("--label a --label b --label 'd,e'", {"a": ("0", "1"), "b": ("0", "1"), "d,e": ("no", "yes")}),
    ],
)
def test_columns_of_flags(flags, targets):
    corpus = load(['text,a,b,c,"d,e"', "p,1,0,0,no", "q,0,1,1,yes", "r,1,,0,no"], flags)
    assert {target.name: target.labels for target in corpus.targets} == targets
    assert_array_equal(corpus.train.labels[:, :2], [[1, 0], [0, 1], [1, NAN]])


@pytest.mark.parametrize(
    ("cells", "flags", "positive"),
    [
        (["1", "1", "0"], "--metric f1", "1"),
        (["True", "True", "False"], "--metric f1", "True"),
        (["abuse", "fine", "fine"], "--metric f1", "abuse"),
        (["abuse", "fine", "fine"], "--positive FINE", "fine"),
    ],
)
def test_the_positive_class(cells, flags, positive):
    corpus = load(lines(cells), f"--label label {flags}")
    assert target_lines(corpus.targets)[0].endswith(f"scored by F1 of '{positive}'.")
    assert corpus.train.labels[:, 0].tolist() == [cell == positive for cell in cells]


@pytest.mark.parametrize("parent", ["aim=rude", "aim=rude:yes"])
def test_a_hierarchy_in_any_order(parent):
    corpus = load(LEVELS, f"--label aim --label rude --parent {parent} --missing NULL")
    assert [(each.name, each.parent, each.when) for each in corpus.targets] == [
        ("rude", None, ()),
        ("aim", "rude", ("yes",)),
    ]
    assert_array_equal(corpus.train.labels, [[0, NAN], [1, 1], [1, 0], [0, NAN]])


def test_a_stray_child_label_is_named_and_does_not_widen_the_hierarchy():
    with pytest.raises(UserError, match=r"line 42: aim has a label, but applies only where rude is yes"):
        load(
            [LEVELS[0], *LEVELS[1:] * 10, "e,no,group"],
            "--label rude --label aim --parent aim=rude --missing NULL",
        )


def test_a_rare_parent_label_comes_with_the_flag_that_allows_it():
    rows = [LEVELS[0], *LEVELS[1:] * 10, *["e,a bit,NULL"] * 20, "f,a bit,group"]
    flags = "--label rude --label aim --missing NULL --parent"
    with pytest.raises(UserError, match="--parent 'aim=rude:a bit,yes'"):
        load(rows, f"{flags} aim=rude")
    assert load(rows, f"{flags} 'aim=rude:a bit,yes'").targets["aim"].when == ("a bit", "yes")


def test_numbered_labels_in_a_file_with_no_header():
    write("names.txt", ["joy", "anger", "fear"])
    rows = ['one,"0,2"', "two,1", "three,2"]
    corpus = load(rows, "--no-header --text 1 --label mood=2 --label-names names.txt")
    assert counts(corpus) == {"mood": {"joy": 1, "anger": 1, "fear": 2}}
    with pytest.raises(UserError, match=r"line 2: label is '3' \(1 row\), but .* from 0 to 2"):
        load(lines("3012"), "--label label --label-names names.txt")


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        (LEVELS, "", "with --text COLUMN --label COLUMN. Its columns are 'text', 'rude', 'aim'"),
        (["words,label", "x,a"], "--label label", "--text COLUMN. Its columns are 'words', 'label'"),
        (["text,label", ",a", " ,b"], "--label label", "text is empty in every row"),
        (LEVELS, "--text text --label Text", "given as the text and as a label"),
        (LEVELS, "--label rude --group rude", "given as the group and as a label"),
        (LEVELS, "--label rude --label RUDE", "Two targets are called"),
        (LEVELS, "--label aim --metric f1", "for a binary target, but aim is multiclass"),
        (LEVELS, "--label aim --kind binary", "or leave out --kind binary"),
        (LEVELS, "--label aim --kind aym=binary", "no target 'aym'. Did you mean 'aim'"),
        (LEVELS, "--label aim --metric auc", "Choose from: f1, macro_f1"),
        (LEVELS, "--label rude --positive yess", "rude has no label 'yess'"),
        (LEVELS, "--label aim --parent aim=rude", "'rude' is given by no --label"),
        (LEVELS, "--label aim --label rude --parent aim=rude", "set --missing aim=NULL"),
        (LEVELS, "--label aim --label rude --parent aim=rude --parent rude=aim", "its own ancestor"),
        (LEVELS, "--label rude --test-labels t.csv", "Give that with --test"),
        (LEVELS, "--label rude --test absent.csv", "There is no file absent.csv"),
        (LEVELS, "--label rude --split aim", r"line 2: aim must be train, .* 'NULL' \(2 rows\), 'person'"),
        (lines(f"id{number % 57}" for number in range(60)), "--label label", "looks like an id or a text"),
        (lines(f"well, {number}" for number in range(60)), "--label label", "looks like an id or a text"),
        (lines(str(number % 1001) for number in range(4000)), "--label label", "a target may have 1,000"),
        (lines(["[0, 1, 0]", "[1, 1, 0]"]), "--label label", "lists of flags"),
    ],
)
def test_a_mistake_gets_its_cause_and_remedy(rows, flags, message):
    with pytest.raises(UserError, match=message):
        load(rows, flags)


def test_rows_times_labels_are_limited(monkeypatch):
    monkeypatch.setattr("orchestrator.corpus.labels.targets.MAX_CELLS", 30)
    with pytest.raises(UserError, match=r"12 rows and 3 labels.*Keep 10 rows"):
        load(lines("abc" * 4))


def with_gold(gold, name="gold.csv", train=("a", "b", "a|b")):
    write("test.csv", ["id,text", "07,first", "8,second", "9,third"])
    write(name, gold)
    return load(lines(train), f"--label label --kind multilabel --test test.csv --test-labels {name}")


@pytest.mark.parametrize(
    ("name", "gold"),
    [
        ("gold.tsv", ["9,a", "07,b", "8,a"]),
        ("gold.csv", ["9\ta", "07\tb", "8\ta"]),
        ("gold.csv", ["Label;ID", "a;9", "b;07", "a;8"]),
        ("gold.csv", ["id,answer", "9,a", "07,b", "8,a"]),
        (
            "gold.jsonl",
            [json.dumps({"id": key, "label": label}) for key, label in (("07", "b"), (9, "a"), (8, "a"))],
        ),
    ],
)
def test_test_labels_are_joined_by_id(name, gold):
    corpus = with_gold(gold, name)
    assert corpus.heldout["test"].texts == ("first", "second", "third")
    assert_array_equal(corpus.heldout["test"].labels, [[0, 1], [1, 0], [1, 0]])
    assert corpus.notes == ()


def test_missing_extra_and_repeated_ids_are_named():
    corpus = with_gold(["7,a", "8,a", "8,a", "9,b"])
    assert_array_equal(corpus.heldout["test"].labels, [[NAN, NAN], [1, 0], [0, 1]])
    assert corpus.notes[:3] == (
        "gold.csv: an id and its label recur in 1 row (id 8).",
        "gold.csv has no label for 1 row of test.csv (id 07).",
        "gold.csv: 1 row with an id that test.csv lacks (id 7).",
    )


@pytest.mark.parametrize(
    ("gold", "message"),
    [
        (["8,a", "8,b"], "line 2: the id '8' has another label in .*line 1"),
        (["1,a", "2,b"], "No id of .*test.csv"),
        (["8,a,b", "9,b,a"], "It must hold the id and then label"),
        (["8,a", "9,c"], r"gold\.csv, line 2: label is 'c' \(1 row\), which is not in the training rows"),
    ],
)
def test_test_labels_that_do_not_fit(gold, message):
    with pytest.raises(UserError, match=message):
        with_gold(gold)


def test_a_headerless_test_file_may_lack_the_label_column():
    write("test.csv", ["three,x", "four,y"])
    write("gold.csv", ["y,a", "x,b"])
    flags = "--columns text,label,id --label label --test test.csv --test-labels gold.csv"
    assert_array_equal(load(["one,a,p", "two,b,q"], flags).heldout["test"].labels, [[1], [0]])


def test_a_split_column_and_the_groups_that_cross_it():
    rows = ["text,label,part,user", "p,a,Train,u", "q,b,TEST,u", "r,b,train ,v", "s,a,val,w"]
    corpus = load(rows, "--label label --split part --group user")
    assert (corpus.train.texts, corpus.groups) == (("p", "r"), ("u", "v"))
    assert {name: rows.texts for name, rows in corpus.heldout.items()} == {
        "test": ("q",),
        "validation": ("s",),
    }
    assert "1 group of the training rows ('u') also in 1 row of the held-out split test" in noted(corpus)


def test_a_test_file_goes_with_a_task_file():
    write("test.csv", ["text,complaint", "never again,yes"])
    assert load_corpus(task("demo --test test.csv"), Path()).heldout["test"].texts == ("never again",)
    with pytest.raises(UserError, match="--label describes a table"):
        task("demo --label complaint")


@pytest.mark.parametrize(("flag", "held"), [("", (16, 4)), ("--holdout 10%", (8, 2))])
def test_a_stratified_part_is_held_out(flag, held):
    corpus = load(lines("a" * 80 + "b" * 20), f"--label label {flag}")
    assert tuple(counts(corpus, "test")["label"].values()) == held
    assert sorted(map(int, corpus.train.ids + corpus.heldout["test"].ids)) == list(range(1, 101))
    assert f"{sum(held)} rows of 100" in noted(corpus)


def test_the_hold_out_spares_rare_classes_and_unlabelled_rows():
    corpus = load(lines([*"a" * 50, *"b" * 5, *"c" * 6, *[""] * 20]), "--label label --holdout 0.4")
    assert counts(corpus) == {"label": {"a": 30, "b": 5, "c": 5}}
    assert len(corpus.heldout["test"]) == 21
    assert "too few rows to hold out any of 'b' (left out of the test means unless" in noted(corpus)


def test_a_class_that_the_hold_out_made_too_rare():
    rows = lines("a" * 89 + "b" * 11)
    with pytest.raises(UserError, match=r"'b' \(9 rows, and 2 held out\).*--holdout 0"):
        assign_folds(load(rows), 10, 0)
    assign_folds(load(rows, "--label label --holdout 0"), 10, 0)


def test_no_hold_out_when_asked_or_from_a_tiny_table():
    assert load(lines("ab" * 50), "--label label --holdout 0").heldout == {}
    tiny = load(lines("ab" * 5))
    assert (len(tiny.train), tiny.heldout) == (10, {})
    assert "too few rows to hold any out" in noted(tiny)


def test_a_group_stays_on_one_side_and_in_one_fold():
    rows = [f"text {number},{'ab'[number % 2]},user {number // 5}" for number in range(200)]
    corpus = load(["text,label,user", *rows], "--label label --group user")
    assert len(corpus.heldout["test"]) == 40
    assert set(corpus.groups).isdisjoint(corpus.heldout["test"].groups)
    assert len(set(zip(corpus.groups, assign_folds(corpus, 5, 0), strict=True))) == 32


@pytest.mark.parametrize("folder", [".", "runs/deep"])
@pytest.mark.parametrize(
    "line",
    [
        "t.csv --text text --text id --label aim --label rude --parent aim=rude --missing NULL",
        "t.csv --label rude --positive no",
        "t.csv --label x --label y --label z --group rude --holdout 0.3",
        "t.csv --label mood=x --label-names names.txt --test t.csv --test-labels t.csv",
        "demo",
    ],
)
def test_the_task_file_loads_to_the_same_corpus(line, folder):
    rows = (f"{n},text {n},{LEVELS[1 + n % 4][2:]},{n % 2},{n // 2 % 2},{n // 4 % 2}" for n in range(60))
    write("t.csv", ["id,text,rude,aim,x,y,z", *rows])
    write("names.txt", ["off", "1.0"])
    given = task(line)
    write(f"{folder}/other.yaml", [task_file_text(given, Path(folder))])
    direct, stored = (load_corpus(each, Path("data")) for each in (given, f"{folder}/other.yaml"))
    for name in ("train", "heldout"):
        assert_equal(*(asdict(corpus)[name] for corpus in (direct, stored)))
    assert (stored.name, stored.targets, stored.text_columns) == (
        direct.name,
        direct.targets,
        direct.text_columns,
    )


@pytest.mark.parametrize(("train", "test"), [("t.csv", "u.csv"), ("train/t.csv", "test/t.csv")])
def test_moved_tables_are_found_in_the_data_folder(train, test):
    write(f"old/{train}", lines("abab"))
    write(f"old/{test}", lines("ba"))
    given = task(f"old/{train} --label label --test old/{test}")
    write("runs/task.yaml", [task_file_text(given, Path("runs"))])
    Path("old").rename("new")
    with pytest.raises(UserError, match=f"which is gone, and data has no {train}.*--data"):
        load_corpus("runs/task.yaml", Path("data"))
    corpus = load_corpus("runs/task.yaml", Path("new"))
    assert (len(corpus.train), len(corpus.heldout["test"])) == (4, 2)
    assert f"is gone, so new/{test} was read in its place" in noted(corpus)


def test_a_table_stands_for_its_task():
    write("my tickets.csv", lines("ab"))
    spellings = ("my tickets.csv", "gone/my tickets.csv", "my tickets", "my_tickets")
    assert {stored_name(each) for each in spellings} == {task("'my tickets.csv' --label label").name}


def described(line, capsys):
    describe.main(describe.parser().parse_args(shlex.split(line)))
    return capsys.readouterr().out


def test_describe_counts_the_file_before_the_hold_out(capsys):
    write("t.csv", [*lines("a" * 40 + "b" * 10 + "cc"), "text 0,b", "text  1,a", "text 2,", ",a"])
    facts = json.loads(described("t.csv --label label --json", capsys))
    assert (facts["rows"], facts["targets"]) == (56, {"label": {"a": 42, "b": 11, "c": 2}})
    assert facts["holdout_rows"] == facts["heldout"]["test"]["rows"] > 0
    assert (facts["duplicates"], facts["conflicts"], facts["empty_texts"]) == (3, 1, 1)
    assert facts["lengths"]["words"] == {"min": 0, "median": 2, "p95": 2, "max": 2}
    assert facts["overlap"] == {"test": {"texts": 0, "groups": None}}
    assert "'c' (2 rows)" in facts["problems"][0]
    assert "A sweep would stop: Each class of label" in described("t.csv --label label", capsys)


def test_describe_writes_a_task_file_and_overwrites_none(capsys):
    write("t.csv", LEVELS)
    expected = "version: 1\nname: t\ntrain: t.csv\ntext: text\ntargets:\n  aim:\n    missing: ['NULL']\n"
    described("t.csv --text text --label aim --missing NULL --write-task t.yaml", capsys)
    with pytest.raises(UserError, match=r"t\.yaml exists"):
        described("t.csv --label rude --write-task t.yaml", capsys)
    assert Path("t.yaml").read_text() == expected


def test_describe_imports_no_heavy_library():
    script = (
        "import sys; from orchestrator import describe as d; d.main(d.parser().parse_args(['demo'])); "
        "print({'torch', 'ray', 'mlflow'} & set(sys.modules))"
    )
    root = Path(describe.__file__).parents[1]
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=root, capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines()[-1] == "set()"
