import numpy as np
import pytest

from orchestrator.rows import TrainingTable
from orchestrator.serving.label_shift import LabelCounter
from orchestrator.targets import Target, Targets

RUDE = Target("rude", "binary", ("no", "yes"))
NAN = np.nan


def rows(*kinds):
    """From pairs of a count and a row."""
    return np.array([row for count, row in kinds for _ in range(count)], dtype=np.float32)


def warned(targets, trained, *batches):
    counter = LabelCounter(Targets(targets), TrainingTable().with_labels(trained))
    for batch in batches:
        counter.add(batch)
    return counter.warnings()


def test_batches_add_up_to_one_warning_with_both_shares():
    [warning] = warned((RUDE,), rows((900, [0]), (100, [1])), rows((20, [1])), rows((20, [0]), (10, [1])))
    assert warning.kind == "label_shift"
    assert "rude on 50 rows" in warning.message
    assert "'yes' 60.0% against 10.0%" in warning.message


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        pytest.param((900, 100), (0, 10), id="a handful"),
        pytest.param((9000, 1000), (8400, 1600), id="sure but small"),
        pytest.param((8, 8), (250, 750), id="too few training rows to tell"),
        pytest.param((900, 100), (30, 0), id="none of a rare class in a few rows"),
        pytest.param((900, 100), (0, 0), id="no rows"),
    ],
)
def test_a_move_must_be_large_and_beyond_sampling_error(trained, new):
    trained, new = (rows((no, [0]), (yes, [1])).reshape(-1, 1) for no, yes in (trained, new))
    assert warned((RUDE,), trained, new) == []


def test_a_model_that_remembers_no_shares_is_quiet():
    counter = LabelCounter(Targets((RUDE,)), TrainingTable())
    counter.add(rows((500, [1])))
    assert counter.warnings() == []


def test_many_small_classes_give_one_warning_and_none_by_chance():
    topic = Target("topic", "multiclass", tuple(f"t{number}" for number in range(80)))
    generator, one_hot = np.random.default_rng(0), np.eye(80, dtype=np.float32)
    trained = one_hot[generator.integers(80, size=8000)]
    for size in (30, 100, 3000) * 30:
        assert warned((topic,), trained, one_hot[generator.integers(80, size=size)]) == []
    [warning] = warned((topic,), trained, one_hot[generator.integers(40, size=3000)])
    assert warning.message.count("against") == 3


def test_children_are_compared_where_their_parent_lets_them_apply():
    targets = (
        RUDE,
        Target("aimed", "binary", ("no", "yes"), parent="rude", when=("yes",)),
        Target("how", "multilabel", ("slur", "threat"), parent="aimed", when=("yes",)),
    )
    trained = rows((800, [0, NAN, 0, 0]), (100, [1, 0, 0, 0]), (80, [1, 1, 1, 0]), (20, [1, 1, 1, 1]))
    alike = rows((200, [1, 0, 0, 1]), (160, [1, 1, 1, 0]), (40, [1, 1, 1, 1]))
    assert warned(targets, trained, alike, rows((1600, [0, 1, 0, 1]))) == []
    [parent] = warned(targets, trained, alike)
    assert "rude on 400 rows" in parent.message
    [child] = warned(targets, trained, rows((800, [0, 1, 0, 0]), (100, [1, 0, 0, 0]), (100, [1, 1, 1, 1])))
    assert "how on 100 rows" in child.message
    assert "'threat' 100.0% against 20.0%" in child.message


def test_under_an_auxiliary_parent_only_a_multi_label_child_is_compared():
    targets = (
        Target("rude", "binary", ("no", "yes"), auxiliary=True),
        Target("aimed", "binary", ("no", "yes"), parent="rude", when=("yes",)),
        Target("how", "multilabel", ("slur",), parent="rude", when=("yes",)),
    )
    trained = rows((900, [0, NAN, 0]), (100, [1, 1, 1]))
    assert warned(targets, trained, rows((900, [NAN, 0, 0]), (100, [NAN, 0, 1]))) == []
    [warning] = warned(targets, trained, rows((1000, [NAN, 0, 1])))
    assert "'slur' 100.0% against 10.0%" in warning.message
