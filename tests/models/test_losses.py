from math import log, nan

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from orchestrator.models.components import component
from orchestrator.models.losses import LOSSES, MeanLoss
from orchestrator.recipe import Recipe

CPU = torch.device("cpu")


def built(training_labels, exclusive, **settings):
    return MeanLoss(component(Recipe.of("", **settings), "loss"), training_labels, exclusive, CPU)


def loss_of(probabilities, labels, training=None, exclusive=False, **recipe):
    probabilities, labels = torch.tensor(probabilities), torch.tensor(labels, dtype=torch.float32)
    training = labels if training is None else torch.tensor(training, dtype=torch.float32)
    loss = built(training, exclusive, **recipe)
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
    loss = built(labels, False, loss="focal", alpha=0.5, gamma=0)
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


def test_dice():
    positive, negative = 1 - (1.6 + 0.5) / (0.64 + 1 + 0.5), 1 - 0.5 / (0.16 + 0.5)
    assert loss_of([[0.8], [0.4]], [[1], [0]], loss="dice", smooth=0.5) == pytest.approx(
        (positive + negative) / 2
    )
    by_class = (1 - 2.4 / 2.49) + (1 - 1 / 1.09)
    assert loss_of([[0.7, 0.3]], [[1, 0]], exclusive=True, loss="dice") == pytest.approx(by_class, rel=1e-5)


def test_asymmetric():
    settings = {"loss": "asymmetric", "gamma_positive": 1, "gamma_negative": 2, "margin": 0.1}
    # The last negative is under the margin.
    expected = (-0.2 * log(0.8) - 0.3**2 * log(0.7) + 0) / 3
    assert loss_of([[0.8, 0.4, 0.05]], [[1, 0, 0]], **settings) == pytest.approx(expected, rel=1e-5)
    neutral = {"loss": "asymmetric", "gamma_negative": 0, "margin": 0}
    assert loss_of([[0.8, 0.4]], [[1, 0]], **neutral) == pytest.approx(loss_of([[0.8, 0.4]], [[1, 0]]))


def test_a_scalar_loss_is_shared_out_among_the_micro_batches_by_their_labels():
    labels = torch.tensor([[1.0], [nan], [0.0], [0.0]])
    loss = MeanLoss(lambda batch: torch.tensor(6.0), labels, False, CPU)
    assert [loss(torch.zeros(2, 1), labels, rows).item() for rows in (slice(2), slice(2, 4))] == [2, 4]


def test_a_row_without_the_label_adds_nothing():
    assert loss_of([[0.8], [0.01]], [[1], [nan]]) == pytest.approx(-log(0.8))


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("exclusive", [False, True])
class TestEveryLoss:
    def backward(self, name, exclusive, logits, labels):
        logits, labels = torch.tensor(logits, requires_grad=True), torch.tensor(labels)
        value = built(labels, exclusive, loss=name, gamma=0.5)(logits, labels)
        value.backward()
        return value, logits.grad

    def test_extreme_logits_and_a_label_with_no_positive_stay_finite(self, name, exclusive):
        value, gradient = self.backward(name, exclusive, [[100.0, -100.0], [-100.0, 100.0]], [[1.0, 0.0]] * 2)
        assert value.isfinite() and value > 0 and gradient.isfinite().all()

    def test_a_batch_with_no_label_adds_zero(self, name, exclusive):
        value, gradient = self.backward(name, exclusive, [[1.0, 2.0]], [[nan, nan]])
        assert value == 0 and not gradient.any()

    def test_micro_batches_add_up_to_the_whole_and_a_step_against_the_gradient_helps(self, name, exclusive):
        logits = torch.tensor([[0.5, -1.0], [2.0, 0.3], [-0.2, 0.1]], requires_grad=True)
        labels = torch.tensor([[0.0, 1.0], [nan, nan], [1.0, 0.0]])
        loss = built(labels, exclusive, loss=name)
        whole = loss(logits, labels)
        torch.testing.assert_close(
            sum(loss(logits[rows], labels, rows) for rows in (slice(1), slice(1, 3))), whole
        )
        [gradient] = torch.autograd.grad(whole, logits)
        assert (gradient[[0, 2]].sign() == 1 - 2 * labels[[0, 2]]).all() and not gradient[1].any()
