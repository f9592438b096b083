"""Everything that decides one model."""

from dataclasses import asdict, dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Recipe:
    """docs/search-spaces.md describes each field. A stored recipe that lacks a field takes its default."""

    encoder: str
    tuned_layers: int | Literal["all"] = "all"
    trunk_share: float | None = None
    max_tokens: int = 256
    pooling: Literal["first", "mean"] = "first"
    auxiliary: bool = False
    head: Literal["single", "mtl", "hmtl"] = "mtl"
    dropout: float = 0.1
    loss: Literal["plain", "focal", "weighted"] = "plain"
    alpha: float = 0.25
    gamma: float = 2.0
    soft_labels: bool = False
    only: str | None = None
    rows: Literal["all", "positive"] = "all"
    sampler: Literal["shuffle", "weighted"] = "shuffle"
    balance: float = 1.0
    rows_per_epoch: int | Literal["all"] = "all"
    epochs: int = 3
    batch_size: int = 16
    learning_rate: float = 2e-5
    head_learning_rate: float | None = None
    weight_decay: float = 0.01
    schedule: Literal["linear", "constant"] = "linear"

    def drawn_per_epoch(self, training_rows: int) -> int:
        return training_rows if self.rows_per_epoch == "all" else self.rows_per_epoch

    def settings(self) -> dict[str, Any]:
        """The fields that take effect, as stored and shown."""
        fields = asdict(self)
        return {
            name: value for name, value in fields.items() if value is not None and takes_effect(name, fields)
        }


def takes_effect(field: str, others: dict[str, Any]) -> bool:
    """Whether `field` matters, given the fields that come before it in a recipe."""
    if field in ("alpha", "gamma"):
        return others.get("loss", Recipe.loss) == "focal"
    if field == "balance":
        return others.get("sampler", Recipe.sampler) == "weighted"
    if field == "trunk_share":
        return others.get("tuned_layers", Recipe.tuned_layers) != "all"
    return True


@dataclass(frozen=True)
class Split:
    """How an encoder's layers are used: `frozen` in the trunk, `tuned` above it, the rest dropped."""

    frozen: int
    tuned: int

    @classmethod
    def of(cls, recipe: Recipe, layers: int, splittable: bool) -> "Split":
        if recipe.tuned_layers == "all" or recipe.tuned_layers >= layers or not splittable:
            return cls(frozen=0, tuned=layers)
        wanted = layers if recipe.trunk_share is None else max(1, round(recipe.trunk_share * layers))
        return cls(frozen=min(wanted, layers - recipe.tuned_layers), tuned=recipe.tuned_layers)
