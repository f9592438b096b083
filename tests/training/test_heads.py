import pytest
import torch
from torch import nn

from orchestrator.models.heads import HEADS
from orchestrator.models.network import Network
from orchestrator.recipe import Recipe
from orchestrator.targets import Target, Targets

# Deeper than OLID, and with a second branch.
TARGETS = Targets(
    (
        Target("a", "binary", ("no", "yes")),
        Target("b", "binary", ("no", "yes"), parent="a", when=("yes",)),
        Target("c", "multiclass", ("x", "y", "z"), parent="b", when=("yes",)),
        Target("d", "multilabel", ("p", "q"), parent="c", when=("x",)),
        Target("other", "binary", ("no", "yes"), parent="a", when=("no",)),
    )
)


class Tower(nn.Linear):
    def forward(self, states, mask):
        return super().forward(states)


def reached(head, level):
    """The towers, hidden layers and output layers that get a gradient from one level."""
    torch.manual_seed(0)
    network = Network(Recipe("", head=head, dropout=0), TARGETS, Tower(4, 4), 4)
    network(torch.randn(2, 3, 4), torch.ones(2, 3, dtype=torch.bool))[level].sum().backward()
    return [
        [
            place
            for place, layer in enumerate(layers)
            if layer.weight.grad is not None and layer.weight.grad.any()
        ]
        for layers in (network.towers, network.head.hidden, network.head.last)
    ]


@pytest.mark.parametrize("head", HEADS)
def test_every_head_answers_every_column_and_trains_all_of_its_weights(head):
    network = Network(Recipe("", head=head, dropout=0), TARGETS, Tower(4, 4), 4)
    matrix = network.probabilities(torch.randn(2, 3, 4), torch.ones(2, 3, dtype=torch.bool))
    matrix.log().sum().backward()
    assert matrix.shape == (2, TARGETS.width) and ((matrix > 0) & (matrix < 1)).all()
    assert all(parameter.grad.any() for parameter in network.parameters())


@pytest.mark.parametrize(("level", "hidden"), list(enumerate([[0], [0, 1], [0, 1, 2], [0, 1, 2, 3], [0, 4]])))
def test_hmtl_trains_the_hidden_layers_of_a_level_and_its_ancestors(level, hidden):
    assert reached("hmtl", level) == [[0], hidden, [level]]


@pytest.mark.parametrize("level", range(5))
def test_mtl_shares_only_the_encoder_and_single_shares_nothing(level):
    assert reached("mtl", level) == [[0], [level], [level]]
    assert reached("single", level) == [[level], [level], [level]]


def test_a_model_of_one_label_abstains_on_the_rest():
    network = Network(Recipe("", only="q", head="hmtl"), TARGETS, Tower(4, 4), 4)
    matrix = network.probabilities(torch.randn(2, 3, 4), torch.ones(2, 3, dtype=torch.bool))
    assert (~matrix.isnan()).all(dim=0).nonzero().flatten().tolist() == [6]
