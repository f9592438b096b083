import pytest
from pydantic import BaseModel

from orchestrator.corpus.load import load_corpus, load_task, task_name
from orchestrator.errors import UserError
from orchestrator.yaml_files import load_yaml
from tests.corpus.layouts import write_lines

TRAIN = "train: train.csv\n"


def test_the_demo_needs_no_data_folder(tmp_path):
    corpus = load_corpus("demo", tmp_path / "absent")
    assert [(target.name, target.kind) for target in corpus.targets] == [
        ("complaint", "binary"),
        ("topics", "multilabel"),
    ]
    assert (list(corpus.heldout), corpus.notes) == (["test"], ())


def test_an_unknown_task():
    with pytest.raises(UserError, match=r"neither a built-in task nor a file\. Did you mean 'olid'"):
        load_task("olidd")


@pytest.mark.parametrize(("written", "name"), [("../a b/ç", "_a_b_ç"), ("..", "task")])
def test_the_name_is_safe_for_a_folder(tmp_path, written, name):
    path = write_lines(tmp_path / "task.yaml", [f"name: {written}", TRAIN, "targets: {a: {}}"])
    assert task_name(str(path)) == name


def test_labels_keep_their_spelling(tmp_path):
    path = write_lines(tmp_path / "task.yaml", [TRAIN, "targets: {a: {labels: [no, OFF, 007, 1.0, null]}}"])
    assert load_task(str(path)).spec.targets["a"].labels == ("no", "OFF", "007", "1.0", "null")


def test_a_target_needs_no_keys(tmp_path):
    path = write_lines(tmp_path / "task.yaml", [TRAIN, "targets:", "  label:"])
    assert load_task(str(path)).spec.targets["label"].labels == ()


def test_other_files_read_exponents_as_numbers(tmp_path):
    class Space(BaseModel, strict=True):
        rate: float

    assert load_yaml(write_lines(tmp_path / "space.yaml", ["rate: 1e-5"]), Space).rate == 1e-5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TRAIN + "target: {a: {}}", "target: unknown key. Did you mean 'targets'?"),
        (TRAIN + "targets: {a: {lables: [x, y]}}", "targets.a.lables: unknown key. Did you mean 'labels'?"),
        (TRAIN + "targets: {a: {soft: {colum: g}}}", "soft.colum: unknown key. Did you mean 'column'?"),
        (TRAIN + "targets: {a: {kind: multi}}", "targets.a.kind: Input should be 'binary'"),
        (TRAIN + "targets: {a: {}}\ncleaning: [emoji_words]", "Did you mean 'emoji_to_words'?"),
        (
            TRAIN + "targets: {a: {}}\ntrain: other.csv",
            "line 3: not valid YAML: the key 'train' is given twice",
        ),
        (TRAIN + "targets: {a: [}", "line 2: not valid YAML"),
        (TRAIN + "targets: {a: {}}\nversion: 2", "Upgrade: in a checkout"),
        (TRAIN + "targets: {a: {labels: [x, X]}}", "a label is listed twice"),
        (TRAIN + "targets: {a: {kind: binary, labels: [x, y, z]}}", "two labels, not 3"),
        (TRAIN + "targets: {a: {soft: {column: g}}}", "`labels: [negative, positive]`"),
        (TRAIN + "targets: {a: {labels: [x, y], soft: {column: g, low: 1}}}", "must be less than high"),
        (TRAIN + "targets: {a: {auxiliary: true}}", "every target is auxiliary"),
        (TRAIN + "targets: {a: {}, b: {when: x}}", "`when` needs `parent`"),
        (TRAIN + "targets: {top: {}, b: {parent: tp, when: x}}", "Did you mean 'top'?"),
        (TRAIN + "targets: {b: {parent: a, when: x}, a: {}}", "list the parent 'a' before"),
        (TRAIN + "targets: {a: {columns: [x]}, b: {parent: a, when: x}}", "must be binary or multiclass"),
        (TRAIN + "targets: {a: {}}\nreader: pcl", "train: only `reader: table` takes this key"),
        ("targets: {a: {}}\nreader: plc", "there is no reader 'plc'"),
        ("targets: {a: {}}", "train: this key is required"),
        ("", "must be a YAML file of `key: value` lines"),
    ],
)
def test_a_mistake_gets_one_message_with_the_file(tmp_path, content, message):
    path = write_lines(tmp_path / "task.yaml", [content])
    with pytest.raises(UserError) as caught:
        load_task(str(path))
    assert str(caught.value).startswith(str(path))
    assert message in str(caught.value)


def test_tables_are_looked_for_beside_the_task_and_in_the_data_folder(tmp_path):
    task = str(write_lines(tmp_path / "tasks" / "mail.yaml", [TRAIN, "targets: {label: {}}"]))
    with pytest.raises(UserError, match=r"names the file train\.csv, which is not at"):
        load_corpus(task, tmp_path / "data")
    for folder in ("data/mail", "data", "tasks"):
        write_lines(tmp_path / folder / "train.csv", ["text,label", f"{folder},a", "other,b"])
        assert load_corpus(task, tmp_path / "data").train.texts[0] == folder
