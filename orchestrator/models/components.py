"""The parts of a recipe that a user may plug in, and calling them with the parameters that they declare."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import Parameter
from typing import Any

from orchestrator import plugins
from orchestrator.models.heads import HEADS
from orchestrator.models.losses import LOSSES
from orchestrator.models.outputs import HeadOutput
from orchestrator.models.pooling import POOLINGS
from orchestrator.recipe import FIELDS, Recipe

# By the field of a recipe that names one.
COMPONENTS: dict[str, Mapping[str, Callable[..., Any]]] = {"pooling": POOLINGS, "head": HEADS, "loss": LOSSES}


def declared(field: str, name: str) -> dict[str, Parameter]:
    """The parameters that a component adds to a recipe."""
    parameters = plugins.parameters_of(plugins.find(name, COMPONENTS[field]))
    return {key: each for key, each in parameters.items() if key not in FIELDS}


def component(recipe: Recipe, field: str) -> partial[Any]:
    """The recipe's pooling, head or loss, with its parameters set."""
    found, settings = plugins.find(getattr(recipe, field), COMPONENTS[field]), recipe.settings()
    return partial(
        found, **{name: settings[name] for name in plugins.parameters_of(found) if name in settings}
    )


def tower_count(recipe: Recipe, outputs: Sequence[HeadOutput]) -> int:
    """How many copies of the tuned layers the recipe's head reads."""
    return 1 if getattr(component(recipe, "head").func, "shares_encoder", True) else len(outputs)
