import pytest

from orchestrator.corpus.load import load_corpus, load_task
from orchestrator.corpus.task import write_task_file
from orchestrator.errors import UserError
from orchestrator.targets import Targets
from tests.corpus.layouts import write_lines


def task_with(folder, keys, labels=("card_lost", "no", "topUp")):
    write_lines(folder / "train.csv", ["text,kind", *(f"about {label},{label}" for label in labels)])
    return str(write_lines(folder / "task.yaml", ["train: train.csv", f"targets: {{kind: {{{keys}}}}}"]))


def test_they_are_read_in_any_case_and_kept_by_every_stored_file(tmp_path):
    task = task_with(tmp_path, "descriptions: {NO: 'Nothing: all is well'}")
    targets = load_corpus(task, tmp_path).targets
    assert targets["kind"].label_texts == ["card lost", "Nothing: all is well", "top Up"]
    assert Targets.from_json(targets.to_json()) == targets
    write_task_file(load_task(task), tmp_path / "stored.yaml")
    assert load_corpus(str(tmp_path / "stored.yaml"), tmp_path).targets == targets


def test_they_follow_their_labels_when_the_positive_one_moves(tmp_path):
    task = task_with(tmp_path, "positive: a, descriptions: {a: first, b: second}", labels="ab")
    target = load_corpus(task, tmp_path).targets["kind"]
    assert (target.labels, target.label_texts) == (("b", "a"), ["second", "first"])


def test_a_task_without_them_is_stored_without_the_key(tmp_path):
    [stored] = load_corpus(task_with(tmp_path, ""), tmp_path).targets.to_json()
    assert "descriptions" not in stored


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("{card_lst: gone}", "there is no label 'card_lst'. Did you mean 'card_lost'"),
        ("{no: fine, NO: well}", "a label is described twice"),
    ],
)
def test_a_mistake_is_named(tmp_path, given, message):
    with pytest.raises(UserError, match=f"task.yaml: targets.kind.descriptions: {message}"):
        load_corpus(task_with(tmp_path, f"descriptions: {given}"), tmp_path)
