"""Everything that decides one model."""

from collections.abc import Hashable
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from orchestrator.plugins import is_plugin, unpinned

# Which part of a text that is too long is read.
Truncation = Literal["head", "head_and_tail"]
SYMBOLS = {"alpha": "α", "gamma": "γ"}
# A linear head's closed form takes the cube of its rows. Of a larger table it probes a sample.
MOST_RIDGE_ROWS, PROBED_ROWS = 2200, 1200
# TF-IDF's weights beside 1 for the encoders together, and the rows that choose among them.
# Long texts want much of it, and a few rows a class little.
TFIDF_WEIGHTS, WEIGHING_ROWS = (0.25, 1, 4), 1000


@dataclass(frozen=True)
class Recipe:
    """docs/search.md describes each field. A stored recipe that lacks a field takes its default."""

    encoder: str
    tuned_layers: int | Literal["all"] = "all"
    trunk_share: float | None = None
    max_tokens: int = 256
    # As recipes were before they could say. A search space gives new ones "head_and_tail".
    truncation: Truncation = "head"
    prefix: str | None = None
    pooling: str = "first"
    auxiliary: bool = False
    head: str = "mtl"
    dropout: float = 0.1
    loss: str = "plain"
    soft_labels: bool = False
    only: str | None = None
    rows: Literal["all", "positive"] = "all"
    sampler: str = "shuffle"
    balance: float = 1.0
    head_start: int | None = None
    # How many of the rows outside a large table's sample every fold also learns from.
    more_rows: int | None = None
    rows_per_epoch: int | Literal["all"] = "all"
    epochs: int = 3
    batch_size: int = 16
    learning_rate: float = 2e-5
    head_learning_rate: float | None = None
    weight_decay: float = 0.01
    schedule: Literal["linear", "constant"] = "linear"
    # Any other number gives the same recipe other random draws.
    training_seed: int | None = None
    # The parameters that its pooling, head and loss declare, sorted by name.
    arguments: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def of(cls, encoder: str, **settings: Any) -> "Recipe":
        """The reverse of `settings`."""
        arguments = sorted((name, each) for name, each in settings.items() if name not in FIELDS)
        own = {name: each for name, each in settings.items() if name in FIELDS}
        return cls(encoder, **own, arguments=tuple(pair for pair in arguments if pair[1] is not None))

    @property
    def plugins(self) -> list[str]:
        return list(filter(is_plugin, (self.pooling, self.head, self.loss)))

    @property
    def encoders(self) -> tuple[str, ...]:
        return (self.encoder,)

    @property
    def family(self) -> Hashable:
        """Recipes of one family tend to make the same mistakes."""
        return self.encoder, self.tuned_layers, self.pooling == "first"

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
        """The fields and arguments that take effect, as stored and shown."""
        own = {name: getattr(self, name) for name in FIELDS}
        if self.truncation == "head":
            del own["truncation"]
        kept = {name: each for name, each in own.items() if each is not None and takes_effect(name, own)}
        return kept | dict(self.arguments)

    def brief(self) -> str:
        """The fields that most often tell two trials apart."""
        layers = {"all": "all layers", 0: "head only", 1: "1 layer"}.get(self.tuned_layers)
        rows = "" if self.rows_per_epoch == "all" else f" of {self.rows_per_epoch}"
        sampler = f"WRS {self.balance:g}" if self.sampler == "weighted" else self.sampler
        arguments = [
            f"{SYMBOLS.get(name, name)} {f'{each:g}' if isinstance(each, float) else each}"
            for name, each in self.arguments
        ]
        parts = [
            self.only and f"only {self.only}",
            _short(self.encoder),
            layers or f"{self.tuned_layers} layers",
            unpinned(self.pooling),
            self.head != Recipe.head and unpinned(self.head),
            " ".join([unpinned(self.loss), *(arguments or ["loss"])]),
            self.sampler != Recipe.sampler and sampler,
            self.soft_labels and "soft",
            self.auxiliary and "aux",
            self.for_head_start() and "head start",
            f"lr {self.learning_rate:g}",
            f"{self.epochs} epoch{'s' * (self.epochs > 1)}{rows}",
            self.more_rows and f"{self.more_rows:,} more rows",
            self.training_seed is not None and f"seed {self.training_seed}",
        ]
        return ", ".join(part for part in parts if part)


FIELDS = tuple(field.name for field in fields(Recipe) if field.name != "arguments")


@dataclass(frozen=True)
class NgramRecipe:
    """A TF-IDF model."""

    # scikit-learn's C: the larger, the less the weights are held back.
    c: float
    # Scales each n-gram by how unevenly it is spread over the two classes (Wang and Manning, 2012).
    naive_bayes: bool
    encoder: str = "tfidf"
    # How many of the features' entries a fold reads over all its columns, where a short budget limits them.
    most_entries: int | None = None

    encoders: ClassVar[tuple[str, ...]] = ()
    family: ClassVar[Hashable] = "tfidf"

    def settings(self) -> dict[str, Any]:
        return {name: each for name, each in asdict(self).items() if each is not None}

    def brief(self) -> str:
        return f"TF-IDF of words and characters{', naive Bayes weights' * self.naive_bayes}, C {self.c:g}"


@dataclass(frozen=True)
class Features:
    """The mean of a frozen encoder's token vectors, above each of these numbers of layers."""

    encoder: str
    depths: tuple[int, ...]
    max_tokens: int = Recipe.max_tokens
    truncation: Truncation = "head_and_tail"
    prefix: str | None = None


@dataclass(frozen=True)
class LinearRecipe:
    """A linear head on frozen features."""

    features: tuple[Features, ...]
    tfidf: bool = False
    # An audition learns and is scored on so many rows alone, to judge an encoder by. It never votes.
    audition: int | None = None
    # As a `Recipe`'s.
    more_rows: int | None = None

    @property
    def encoders(self) -> tuple[str, ...]:
        return tuple(each.encoder for each in self.features)

    @property
    def family(self) -> Hashable:
        return "linear", self.encoders if len(self.encoders) == 1 else (), self.tfidf

    def settings(self) -> dict[str, Any]:
        own = asdict(self) | {"features": [asdict(f) | {"depths": list(f.depths)} for f in self.features]}
        named = {"encoder": " + ".join([*self.encoders, *["tfidf"] * self.tfidf]), "head": "linear", **own}
        return {name: each for name, each in named.items() if each is not None}

    def brief(self) -> str:
        read = " + ".join([*map(_short, self.encoders), *["TF-IDF"] * self.tfidf])
        rows = f" on {self.audition:,} rows" if self.audition else ""
        return f"{read}, linear head{rows}" + (f", {self.more_rows:,} more rows" if self.more_rows else "")


AnyRecipe = Recipe | LinearRecipe | NgramRecipe


@dataclass(frozen=True)
class OutsideRecipe:
    """Stands for predictions that were made elsewhere."""

    name: str

    encoders: ClassVar[tuple[str, ...]] = ()

    @property
    def family(self) -> Hashable:
        return self

    def settings(self) -> dict[str, Any]:
        return {"encoder": "outside", "name": self.name}

    def brief(self) -> str:
        return "predictions made elsewhere"


def is_tuned(settings: dict[str, Any]) -> bool:
    """Whether they are a `Recipe`'s."""
    return "tuned_layers" in settings or not settings.keys() & {"features", "naive_bayes"}


def recipe_of(settings: dict[str, Any]) -> AnyRecipe:
    """The reverse of `settings`."""
    if is_tuned(settings):
        return Recipe.of(**settings)
    return linear_recipe_of(settings) if "features" in settings else NgramRecipe(**settings)


def linear_recipe_of(settings: dict[str, Any]) -> LinearRecipe:
    features = (
        Features(**each | {"depths": tuple(map(int, each["depths"]))}) for each in settings["features"]
    )
    return LinearRecipe(
        tuple(features), settings["tfidf"], settings.get("audition"), settings.get("more_rows")
    )


def reads_ngrams(recipe: AnyRecipe | OutsideRecipe) -> bool:
    return isinstance(recipe, NgramRecipe) or (isinstance(recipe, LinearRecipe) and recipe.tfidf)


def as_written(value: object, digits: int = 6) -> str:
    """As in a search space's file."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def _short(encoder: str) -> str:
    return Path(encoder if Path(encoder).is_absolute() else unpinned(encoder)).name


def takes_effect(field: str, others: dict[str, Any]) -> bool:
    """Whether `field` matters, given the fields that come before it in a recipe."""
    if field == "balance":
        return others.get("sampler", Recipe.sampler) == "weighted"
    if field == "trunk_share":
        return others.get("tuned_layers", Recipe.tuned_layers) != "all"
    if field == "head_start":
        layers = others.get("tuned_layers", Recipe.tuned_layers)
        return bool(layers != "all" and layers > (others.get("pooling", Recipe.pooling) == "first"))
    return True
