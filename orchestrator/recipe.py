"""Everything that decides one model."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal


@dataclass(frozen=True)
class Recipe:
    """docs/search.md describes each field. A stored recipe that lacks a field takes its default."""

    encoder: str
    tuned_layers: int | Literal["all"] = "all"
    trunk_share: float | None = None
    max_tokens: int = 256
    pooling: str = "first"
    auxiliary: bool = False
    head: str = "mtl"
    dropout: float = 0.1
    loss: str = "plain"
    alpha: float = 0.25
    gamma: float = 2.0
    soft_labels: bool = False
    only: str | None = None
    rows: Literal["all", "positive"] = "all"
    sampler: str = "shuffle"
    balance: float = 1.0
    head_start: int | None = None
    rows_per_epoch: int | Literal["all"] = "all"
    epochs: int = 3
    batch_size: int = 16
    learning_rate: float = 2e-5
    head_learning_rate: float | None = None
    weight_decay: float = 0.01
    schedule: Literal["linear", "constant"] = "linear"

    def drawn_per_epoch(self, training_rows: int) -> int:
        return training_rows if self.rows_per_epoch == "all" else self.rows_per_epoch

    def for_head_start(self) -> "Recipe | None":
        """The recipe that the top of the network follows first, with rates that suit so few weights."""
        if not self.head_start or not takes_effect("head_start", asdict(self)):
            return None
        return replace(
            self,
            tuned_layers=int(self.pooling == "first"),
            head_start=None,
            rows_per_epoch=self.head_start,
            epochs=1,
            batch_size=64,
            learning_rate=5e-4,
            head_learning_rate=1e-3,
        )

    def settings(self) -> dict[str, Any]:
        """The fields that take effect, as stored and shown."""
        fields = asdict(self)
        return {
            name: value for name, value in fields.items() if value is not None and takes_effect(name, fields)
        }

    def brief(self) -> str:
        """The fields that most often tell two trials apart."""
        layers = {"all": "all layers", 0: "head only", 1: "1 layer"}.get(self.tuned_layers)
        rows = "" if self.rows_per_epoch == "all" else f" of {self.rows_per_epoch}"
        sampler = f"WRS {self.balance:g}" if self.sampler == "weighted" else self.sampler
        parts = [
            self.only and f"only {self.only}",
            Path(self.encoder).name,
            layers or f"{self.tuned_layers} layers",
            self.pooling,
            self.head != Recipe.head and self.head,
            f"focal α {self.alpha:g} γ {self.gamma:g}" if self.loss == "focal" else f"{self.loss} loss",
            self.sampler != Recipe.sampler and sampler,
            self.soft_labels and "soft",
            self.auxiliary and "aux",
            self.for_head_start() and "head start",
            f"lr {self.learning_rate:g}",
            f"{self.epochs} epoch{'s' * (self.epochs > 1)}{rows}",
        ]
        return ", ".join(part for part in parts if part)


@dataclass(frozen=True)
class NgramRecipe:
    """A TF-IDF model."""

    # scikit-learn's C: the larger, the less the weights are held back.
    c: float
    # Scales each n-gram by how unevenly it is spread over the two classes (Wang and Manning, 2012).
    naive_bayes: bool
    encoder: str = "tfidf"

    def settings(self) -> dict[str, Any]:
        return asdict(self)

    def brief(self) -> str:
        return f"TF-IDF of words and characters{', naive Bayes weights' * self.naive_bayes}, C {self.c:g}"


def takes_effect(field: str, others: dict[str, Any]) -> bool:
    """Whether `field` matters, given the fields that come before it in a recipe."""
    if field in ("alpha", "gamma"):
        return others.get("loss", Recipe.loss) == "focal"
    if field == "balance":
        return others.get("sampler", Recipe.sampler) == "weighted"
    if field == "trunk_share":
        return others.get("tuned_layers", Recipe.tuned_layers) != "all"
    if field == "head_start":
        layers = others.get("tuned_layers", Recipe.tuned_layers)
        return bool(layers != "all" and layers > (others.get("pooling", Recipe.pooling) == "first"))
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

    def tuned_passes(self, recipe: Recipe, tokens: float) -> float:
        """Tuned layers times tokens, for a text of this length. The last may run at the first token alone."""
        at_first_token = bool(self.frozen and self.tuned) and recipe.pooling == "first"
        return self.tuned * tokens - at_first_token * (tokens - 1)
