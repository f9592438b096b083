from math import log, nan

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from orchestrator.models.losses import LOSSES, Loss
from orchestrator.recipe import Recipe

CPU = torch.device("cpu")


def loss_of(probabilities, labels, training=None, exclusive=False, **recipe):
    probabilities, labels = torch.tensor(probabilities), torch.tensor(labels, dtype=torch.float32)
    training = labels if training is None else torch.tensor(training, dtype=torch.float32)
    loss = Loss.build(Recipe("", **recipe), training, exclusive, CPU)
    return loss(probabilities.log() if exclusive else probabilities.logit(), labels).item()


def test_plain_binary():
    assert loss_of([[0.8], [0.4]], [[1], [0]]) == pytest.approx(-(log(0.8) + log(0.6)) / 2)


def test_soft_label():
    assert loss_of([[0.8]], [[0.75]]) == pytest.approx(-(0.75 * log(0.8) + 0.25 * log(0.2)))


def test_focal_binary():
    positive, negative = -0.25 * 0.2**2 * log(0.8), -0.75 * 0.4**2 * log(0.6)
    found = loss_of([[0.8], [0.4]], [[1], [0]], loss="focal", alpha=0.25, gamma=2)
    assert found == pytest.approx((positive + negative) / 2, rel=1e-5)


def test_focal_without_gamma_is_half_of_cross_entropy():
    logits, labels = torch.tensor([[2.0, -1.0], [0.3, 4.0]]), torch.tensor([[1.0, 1.0], [0.0, 0.0]])
    loss = Loss.build(Recipe("", loss="focal", alpha=0.5, gamma=0), labels, False, CPU)
    assert loss(logits, labels).item() == pytest.approx(
        binary_cross_entropy_with_logits(logits, labels).item() / 2
    )


def test_weighted_multilabel_counts_the_training_rows():
    training = [[1, 1], [0, 1], [0, 0], [0, 0]]  # (N - f) / f is 3 and 1
    found = loss_of([[0.8, 0.5], [0.4, 0.1]], [[1, 1], [0, 0]], training, loss="weighted")
    assert found == pytest.approx(-(3 * log(0.8) + log(0.5) + log(0.6) + log(0.9)) / 4)


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ({"loss": "plain"}, -log(0.2)),
        ({"loss": "focal", "gamma": 2}, -(0.8**2) * log(0.2)),
        ({"loss": "weighted"}, -6 / (3 * 1) * log(0.2)),
    ],
)
def test_multiclass(recipe, expected):
    training = [[1, 0, 0]] * 3 + [[0, 1, 0]] + [[0, 0, 1]] * 2 + [[nan] * 3]
    assert loss_of([[0.7, 0.2, 0.1]], [[0, 1, 0]], training, True, **recipe) == pytest.approx(expected)


def test_a_row_without_the_label_adds_nothing():
    assert loss_of([[0.8], [0.01]], [[1], [nan]]) == pytest.approx(-log(0.8))


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("exclusive", [False, True])
class TestEveryLoss:
    def backward(self, name, exclusive, logits, labels):
        logits, labels = torch.tensor(logits, requires_grad=True), torch.tensor(labels)
        value = Loss.build(Recipe("", loss=name, gamma=0.5), labels, exclusive, CPU)(logits, labels)
        value.backward()
        return value, logits.grad

    def test_extreme_logits_and_a_label_with_no_positive_stay_finite(self, name, exclusive):
        value, gradient = self.backward(name, exclusive, [[100.0, -100.0], [-100.0, 100.0]], [[1.0, 0.0]] * 2)
        assert value.isfinite() and value > 0 and gradient.isfinite().all()

    def test_a_batch_with_no_label_adds_zero(self, name, exclusive):
        value, gradient = self.backward(name, exclusive, [[1.0, 2.0]], [[nan, nan]])
        assert value == 0 and not gradient.any()
