"""A search space: the recipes to draw from, or a system's recipes listed outright."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import reduce
from itertools import islice, product
from typing import Any

import numpy as np

from orchestrator.errors import UserError
from orchestrator.models.components import COMPONENTS, declared
from orchestrator.models.encoders import Encoder
from orchestrator.plugins import is_plugin
from orchestrator.recipe import (
    FIELDS,
    AnyRecipe,
    Features,
    Recipe,
    Truncation,
    is_tuned,
    recipe_of,
    takes_effect,
)
from orchestrator.rows import Corpus
from orchestrator.storage.files import digest

Settings = dict[str, Any]
# On everything, or by target or label.
Votes = int | dict[str, int]


@dataclass(frozen=True)
class Choice:
    values: tuple[Any, ...]

    def __contains__(self, value: Any) -> bool:
        return value in self.values


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool
    whole: bool

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high


Domain = Choice | Range


@dataclass(frozen=True)
class Case:
    """A field's domain where the earlier fields have one of the values in `when`."""

    name: str
    when: dict[str, tuple[Any, ...]]
    domain: Domain

    @property
    def first(self) -> Any:
        return self.domain.values[0] if isinstance(self.domain, Choice) else self.domain.low

    def applies(self, earlier: Settings) -> bool:
        return all(earlier.get(name, getattr(Recipe, name, None)) in self.when[name] for name in self.when)

    def without(self, value: Any) -> "Case":
        """Unless it is the only choice."""
        others = tuple(each for each in getattr(self.domain, "values", ()) if each != value)
        return replace(self, domain=Choice(others)) if others else self

    def for_decoder(self) -> "Case":
        """Of `pooling`. Under another name, since Optuna allows a name one list of choices."""
        values = getattr(self.domain, "values", ())
        swapped = tuple(dict.fromkeys("last" if each == "first" else each for each in values))
        return self if swapped == values else Case(f"{self.name}.decoder", self.when, Choice(swapped))


@dataclass(frozen=True)
class LinearEntry:
    """An encoder that a linear head reads."""

    encoder: str
    # As shares of its layers. The top of a sentence encoder has lost much that is not the topic.
    depths: tuple[float, ...] = (0.67, 0.83, 1)
    # With fewer labelled rows it is not fetched.
    least_rows: int = 0


@dataclass(frozen=True)
class Space:
    name: str
    description: str
    parameters: dict[str, tuple[Case, ...]]
    # Partial recipes that a search tries first.
    start: tuple[Settings, ...] = ()
    # What a promotion changes in a recipe, from the cheapest to the most expensive.
    promote: tuple[Settings, ...] = ()
    # If there are any, a search begins with TF-IDF and linear heads. The first needs no audition.
    linear: tuple[LinearEntry, ...] = ()
    # If there are any, these are the only trials, and all of them vote.
    recipes: tuple[Settings, ...] = ()
    # Whether `recipes` are every combination of `parameters`. Members are then chosen among them.
    grid: bool = False
    # How many training seeds each of the `recipes` gets.
    repeats: int = 1
    # The share of the rows that encoders learn from, whatever the budget.
    sample: float | None = None
    # Its file, for the record.
    text: str = ""
    single_split: bool = False
    threshold: float | None = None
    # What stands in for each encoder where the texts are not English. None leaves it out.
    multilingual: dict[str, str | None] = dataclasses.field(default_factory=dict)
    # Whether rows and encoders may be left out, and slow recipes passed over, to fit the time budget.
    fit_budget: bool = False
    # By --model, and so never replaced, or left out for being slow.
    encoders_given: bool = False
    # Encoders that have no trunk to freeze.
    unsplittable: frozenset[str] = frozenset()
    # Encoders whose first token sees no other.
    decoders: frozenset[str] = frozenset()
    # For recipes that do not say.
    truncation: Truncation = "head_and_tail"
    # Fields that change nothing on the task unless its auxiliary targets are learnt.
    need_auxiliary: frozenset[str] = frozenset()

    @property
    def key(self) -> str:
        cases = {name: [asdict(case) for case in cases] for name, cases in self.parameters.items()}
        return digest(cases, self.recipes)

    def values(self, field: str) -> list[Any]:
        """Every value that a field without ranges can take."""
        domains = [case.domain for case in self.parameters.get(field, ())]
        drawn = [value for domain in domains if isinstance(domain, Choice) for value in domain.values]
        listed = [recipe[field] for recipe in self._tuned if field in recipe]
        read = [each[field] for r in self.recipes for each in r.get("features", ()) if field == "encoder"]
        own = listed if self.recipes and len(listed) == len(self._tuned) else drawn + listed
        return list(dict.fromkeys([*own, *read]))

    @property
    def _tuned(self) -> list[Settings]:
        return list(filter(is_tuned, self.recipes))

    def with_encoders(self, encoders: Sequence[str]) -> "Space":
        """Each listed recipe that is tuned is then run once per encoder."""
        unique = tuple(dict.fromkeys(encoders))
        depths = {each.encoder: each.depths for each in self.linear}
        linear = (LinearEntry(each, depths.get(each, LinearEntry.depths)) for each in unique if self.linear)
        swapped = [_with(recipe, encoder=encoder) for encoder in unique for recipe in self.recipes]
        return replace(
            self,
            parameters={**self.parameters, "encoder": (Case("encoder", {}, Choice(unique)),)},
            recipes=tuple({digest(recipe): recipe for recipe in swapped}.values()),
            linear=tuple(linear),
            multilingual={},
            encoders_given=True,
        )

    def with_prefix(self, prefix: str) -> "Space":
        recipes = tuple(_with(recipe, prefix=prefix) for recipe in self.recipes)
        cases = (Case("prefix", {}, Choice((prefix,))),)
        return replace(self, parameters={**self.parameters, "prefix": cases}, recipes=recipes)

    def knowing(self, encoders: Mapping[str, Encoder], as_format_1: bool = False) -> "Space":
        """So that it draws nothing that these encoders cannot do, or could not in a sweep of release 1."""
        splittable = {
            name for name, each in encoders.items() if (each.is_bert if as_format_1 else each.splittable)
        }
        return replace(
            self,
            unsplittable=frozenset(encoders.keys() - splittable),
            decoders=frozenset(name for name, each in encoders.items() if each.causal),
        )

    def components(self, field: str) -> list[Any]:
        """Every value that the space names for a field, such as each loss."""
        partial = [each[field] for each in (*self.promote, *self._tuned) if field in each]
        return list(dict.fromkeys([*self.values(field), *partial]))

    def without_encoders(self, encoders: Sequence[str]) -> "Space":
        if not encoders:
            return self
        cases = tuple(reduce(Case.without, encoders, case) for case in self.parameters["encoder"])
        start = tuple(each for each in self.start if each.get("encoder") not in encoders)
        stand_ins = {own: other for own, other in self.multilingual.items() if own not in encoders}
        parameters = {**self.parameters, "encoder": cases}
        left = replace(self, parameters=parameters, start=start, multilingual=stand_ins)
        linear = tuple(each for each in self.linear if each.encoder in left.values("encoder"))
        # TF-IDF runs even if no encoder that `linear` names is left.
        return replace(
            left, linear=linear or tuple(map(LinearEntry, left.values("encoder")[: len(self.linear)]))
        )

    def replacing(self, field: str, new: Mapping[Any, Any]) -> "Space":
        """With the values of `field` that are keys of `new` replaced, wherever they occur."""

        def swapped(name: str, values: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(dict.fromkeys(new.get(each, each) for each in values)) if name == field else values

        def in_case(name: str, case: Case) -> Case:
            domain = (
                Choice(swapped(name, case.domain.values)) if isinstance(case.domain, Choice) else case.domain
            )
            return Case(case.name, {key: swapped(key, values) for key, values in case.when.items()}, domain)

        def in_partial(recipe: Settings) -> Settings:
            return {name: swapped(name, (value,))[0] for name, value in recipe.items()}

        linear: dict[str, LinearEntry] = {}
        for each in self.linear:
            [encoder] = swapped("encoder", (each.encoder,))
            linear.setdefault(encoder, replace(each, encoder=encoder))
        return replace(
            self,
            linear=tuple(linear.values()),
            parameters={
                name: tuple(in_case(name, c) for c in cases) for name, cases in self.parameters.items()
            },
            start=tuple(map(in_partial, self.start)),
            promote=tuple(map(in_partial, self.promote)),
        )

    def for_corpus(self, corpus: Corpus) -> "Space":
        """Without the choices that would change nothing on this task."""
        targets, labels, soft = corpus.targets, corpus.train.labels, corpus.train.soft_labels
        # The built-in heads differ only in how several targets share the encoder.
        own_head = any(map(is_plugin, self.values("head")))
        matters = {
            "soft_labels": soft is not None,
            "auxiliary": any(target.auxiliary for target in targets),
            "head": len(targets.members) > 1 or own_head,
        }
        parameters = {field: cases for field, cases in self.parameters.items() if matters.get(field, True)}
        need_auxiliary = set()
        if len(targets.scored) == 1 and "head" in parameters:
            need_auxiliary |= set() if own_head else {"head"}
            # An auxiliary target with layers of its own teaches the scored one nothing.
            parameters["head"] = tuple(case.without("single") for case in parameters["head"])
        scored = map(targets.columns, targets.scored)
        if soft is not None and all(np.array_equal(soft[:, c], labels[:, c], equal_nan=True) for c in scored):
            need_auxiliary.add("soft_labels")
        # A sweep of release 1 carries on with recipes like its own.
        truncation: Truncation = "head" if corpus.as_format_1 else self.truncation
        return replace(
            self, parameters=parameters, need_auxiliary=frozenset(need_auxiliary), truncation=truncation
        )

    def draw(self, pick: Callable[[str, Case], Any], given: Mapping[str, Any] | None = None) -> Recipe:
        """Walk the fields in order: `given` as it is, the rest from `pick(field, case)`.

        The parameters that a pooling, head or loss declares follow it.
        """
        settings: Settings = {"truncation": self.truncation}

        def settle(field: str) -> None:
            case = next((case for case in self.parameters.get(field, ()) if case.applies(settings)), None)
            if case and field == "pooling" and settings["encoder"] in self.decoders:
                case = case.for_decoder()
            if given and field in given:
                settings[field] = given[field]
            elif case and (settings.get("auxiliary") or field not in self.need_auxiliary):
                settings[field] = pick(field, case)

        for field in FIELDS:
            if field == "tuned_layers" and settings["encoder"] in self.unsplittable:
                # Settled here so that the learning rate is drawn from the case for full fine-tuning.
                settings[field] = "all"
            elif takes_effect(field, settings):
                settle(field)
            if field in COMPONENTS:
                name = settings.get(field, getattr(Recipe, field))
                if (field, name) == ("pooling", "first") and settings["encoder"] in self.decoders:
                    settings[field] = "last"
                for parameter in declared(field, name).values():
                    if parameter.name not in settings:
                        settle(parameter.name)
                    if parameter.default is not parameter.empty:
                        settings.setdefault(parameter.name, parameter.default)
        return Recipe.of(**settings)

    def changed(self, recipe: Recipe, changes: Settings) -> Recipe:
        """As a draw would leave it: a field that has no effect takes its default."""
        given = {"truncation": recipe.truncation, **recipe.settings(), **changes}
        return replace(self, parameters={}).draw(lambda field, case: None, given)

    def first_recipe(self, preferred: Settings) -> Recipe:
        """The `preferred` values where the space has them, and otherwise each field's first."""

        def pick(field: str, case: Case) -> Any:
            if field in preferred and preferred[field] in case.domain:
                return preferred[field]
            return case.first

        return self.draw(pick)

    def features(self, encoders: Mapping[str, Encoder]) -> list[Features]:
        """What `linear` amounts to. A text is cut and prefixed as for the encoder's first recipe."""
        found = []
        for entry in (each for each in self.linear if each.encoder not in self.unsplittable):
            layers, recipe = encoders[entry.encoder].layers, self.first_recipe({"encoder": entry.encoder})
            depths = tuple(sorted({max(1, round(share * layers)) for share in entry.depths}))
            found.append(Features(entry.encoder, depths, recipe.max_tokens, recipe.truncation, recipe.prefix))
        return found

    def architectures(self, encoder: str) -> set[Recipe]:
        """A recipe for each way in which it may split and pool this encoder, as far as it lists values."""
        if self.recipes:
            return {each for each in self.entries() if isinstance(each, Recipe) and each.encoder == encoder}
        fields = [field for field in ("tuned_layers", "trunk_share", "pooling") if self.values(field)]
        combinations = (dict(zip(fields, each, strict=True)) for each in product(*map(self.values, fields)))
        return {self.first_recipe({"encoder": encoder, **each}) for each in combinations}

    def as_grid(self, most: int) -> "Space":
        """It lists at most one combination more than `most`."""
        return replace(self, grid=True, recipes=tuple(islice(self._combinations(), most + 1)))

    def _combinations(self) -> Iterator[Settings]:
        """As an odometer turns, the last field fastest. A field's values may depend on those before it."""
        places: list[int] = []
        while True:
            picked, sizes = self._combination(places)
            yield picked
            places += [0] * (len(sizes) - len(places))
            while places and places[-1] + 1 == sizes[len(places) - 1]:
                places.pop()
            if not places:
                return
            places[-1] += 1

    def _combination(self, places: list[int]) -> tuple[Settings, list[int]]:
        """With how many values each field that was drawn has."""
        picked: Settings = {}
        sizes: list[int] = []

        def pick(field: str, case: Case) -> Any:
            assert isinstance(case.domain, Choice)
            value = case.domain.values[places[len(sizes)] if len(sizes) < len(places) else 0]
            sizes.append(len(case.domain.values))
            # A lone value is left to `parameters`, where it may yet turn on what the encoder can do.
            picked.update({field: value} if sizes[-1] > 1 or field == "encoder" else {})
            return value

        self.draw(pick)
        return picked, sizes

    def listed(self) -> dict[AnyRecipe, Votes | None]:
        """With their repeats, a seed at a time, so that a sweep that stops early has as many of each."""
        entries, listed = self.entries(), {}
        step = 1 + max((abs(getattr(each, "training_seed", None) or 0) for each in entries), default=0)
        for repeat in range(self.repeats):
            for recipe, votes in entries.items():
                if isinstance(recipe, Recipe) and repeat:
                    recipe = replace(recipe, training_seed=(recipe.training_seed or 0) + repeat * step)
                listed[recipe] = votes
        return listed

    def entries(self) -> dict[AnyRecipe, Votes | None]:
        """What `recipes` amount to, with the votes of each where it says."""

        def only_value(field: str, case: Case) -> Any:
            if isinstance(case.domain, Range) or len(case.domain.values) > 1:
                raise UserError(
                    f"The space {self.name!r} lists its recipes, so nothing is searched, yet `{field}` has "
                    "more than one value. Give it one, or remove `recipes`."
                )
            return case.domain.values[0]

        def recipe(given: Settings) -> AnyRecipe:
            own = {key: value for key, value in given.items() if key != "votes"}
            return self.draw(only_value, own) if is_tuned(own) else recipe_of(own)

        return {recipe(given): given.get("votes") for given in self.recipes}

    def locate(self, recipe: Recipe) -> list[tuple[Case, Any]] | None:
        """The draws that give `recipe`, or None if it lies outside this space."""
        draws: list[tuple[Case, Any]] = []
        settings = recipe.settings()

        def own_value(field: str, case: Case) -> Any:
            draws.append((case, settings.get(field, getattr(recipe, field, None))))
            # Never a value from outside, which could name code that the space does not.
            return draws[-1][1] if draws[-1][1] in case.domain else case.first

        return draws if self.draw(own_value) == recipe else None


def _with(recipe: Settings, **changes: Any) -> Settings:
    return recipe | changes if is_tuned(recipe) else recipe
