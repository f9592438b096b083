import pytest
import torch
from torch import nn

from orchestrator.models.batch import Batch
from orchestrator.models.components import COMPONENTS
from orchestrator.models.heads import HEADS
from orchestrator.models.network import Network
from orchestrator.models.plugin_checks import try_out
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
    def forward(self, batch):
        return super().forward(batch.inputs)


def reached(head, level):
    """The towers, hidden layers and output layers that get a gradient from one level."""
    torch.manual_seed(0)
    network = Network(Recipe("", head=head, dropout=0), TARGETS, Tower(4, 4), 4)
    network(Batch(torch.randn(2, 3, 4), torch.ones(2, 3, dtype=torch.bool)))[level].sum().backward()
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
    matrix = network.probabilities(Batch(torch.randn(2, 3, 4), torch.ones(2, 3, dtype=torch.bool)))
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
    matrix = network.probabilities(Batch(torch.randn(2, 3, 4), torch.ones(2, 3, dtype=torch.bool)))
    assert (~matrix.isnan()).all(dim=0).nonzero().flatten().tolist() == [6]


@pytest.mark.parametrize(
    ("field", "name"), [(field, name) for field in COMPONENTS for name in COMPONENTS[field]]
)
def test_every_built_in_component_passes_what_a_plug_in_must(field, name):
    assert try_out(Recipe("", **{field: name}), TARGETS) is None


def test_last_token_pooling_skips_the_padding():
    states, mask = torch.arange(6.0).view(2, 3, 1), torch.tensor([[True, True, True], [True, False, False]])
    assert COMPONENTS["pooling"]["last"](states, mask).tolist() == [[2], [3]]
