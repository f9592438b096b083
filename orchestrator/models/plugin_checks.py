"""Trying a recipe's plug-ins on a made-up batch, so that a mistake shows before any long work."""

import torch
from torch import Tensor, nn

from orchestrator import plugins
from orchestrator.errors import UserError
from orchestrator.models.batch import Batch
from orchestrator.models.network import Network
from orchestrator.recipe import Recipe
from orchestrator.targets import Targets

# The width is a real one, which any usual number of attention heads divides.
ROWS, TOKENS, WIDTH = 6, 5, 384


class _NoLayers(nn.Module):
    def forward(self, batch: Batch) -> Tensor:
        return batch.inputs


def try_out(recipe: Recipe, targets: Targets) -> None:
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            network, twin = (Network(recipe, targets, _NoLayers(), WIDTH) for _ in range(2))
            states = torch.randn(ROWS, TOKENS, WIDTH, requires_grad=True)
            batch = Batch(states, torch.arange(TOKENS) <= torch.arange(ROWS)[:, None])
            _check_learns(network, recipe, _labels(targets), batch)
            _check_repeats(network.eval(), twin.eval(), batch)
    except UserError:
        raise
    except Exception as error:  # The user's code may raise anything.
        names = " with ".join(map(plugins.unpinned, recipe.plugins))
        raise UserError(f"{names} fails on a made-up batch: {plugins.describe_failure(error)}.") from error


def _labels(targets: Targets) -> Tensor:
    labels = torch.zeros(ROWS, targets.width)
    for target in targets:
        chosen = torch.arange(len(target.labels)) == torch.arange(ROWS)[:, None] % len(target.labels)
        labels[:, targets.columns(target)] = chosen[:, -target.width :]
    return labels


def _check_learns(network: Network, recipe: Recipe, labels: Tensor, batch: Batch) -> None:
    logits, losses = network(batch), network.losses(recipe, labels, torch.device("cpu"))
    wanted = [(ROWS, output.width) for output in network.outputs]
    if (found := [tuple(each.shape) for each in logits]) != wanted:
        raise ValueError(f"the head must return a list of logits of the shapes {wanted}, and gave {found}")
    sources = [batch.inputs, *(each for each in network.parameters() if each.requires_grad)]
    for loss, some, output in zip(losses, logits, network.outputs, strict=True):
        own = labels[:, output.columns]
        value = loss(some, own)
        all_gradients = torch.autograd.grad(value, sources, retain_graph=True, allow_unused=True)
        gradients = [each for each in all_gradients if each is not None]
        if not (value.isfinite() and all(each.isfinite().all() for each in gradients)):
            raise ValueError("the loss or its gradient is not finite")
        if not any(each.any() for each in gradients):
            hint = ". A binary target has one column, which a softmax leaves at 1" * (output.width == 1)
            raise ValueError(
                f"the gradient for {output.target.name} is zero, so nothing would be learnt{hint}"
            )
        right = (4 * own - 2).requires_grad_()
        if loss(right, own) > loss(-right, own):
            raise ValueError("the loss is lower for wrong answers than for right ones")


@torch.no_grad()
def _check_repeats(network: Network, twin: Network, batch: Batch) -> None:
    def agree(one: list[Tensor], other: list[Tensor]) -> bool:
        return all(torch.allclose(*pair, atol=1e-4) for pair in zip(one, other, strict=True))

    def seeded(model: Network) -> list[Tensor]:
        torch.default_generator.manual_seed(0)
        return list(model(batch))

    twin.load_state_dict(network.state_dict())
    if not agree(seeded(network), seeded(twin)):
        raise ValueError(
            "some of its weights are not in its state_dict, and would be neither trained nor saved. "
            "Keep layers in an nn.ModuleList, and tensors in an nn.Parameter or a registered buffer"
        )
    alone, padded = (Batch(batch.inputs[1:2, :length], batch.mask[1:2, :length]) for length in (2, TOKENS))
    if not agree(network(alone), network(padded)):
        raise ValueError(
            "a row's logits change with its padding or by chance, so its label would too. Use `mask`"
        )
