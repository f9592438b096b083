"""Reading and checking a search space file."""

from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
)

from orchestrator import plugins
from orchestrator.errors import UserError, suggest
from orchestrator.models.components import COMPONENTS, declared
from orchestrator.recipe import FIELDS, Features, Recipe, Truncation, is_tuned
from orchestrator.search.space import Case, Choice, Domain, LinearEntry, Range, Settings, Space
from orchestrator.training.batches import SAMPLERS
from orchestrator.yaml_files import find_yaml, load_yaml, validated

Count = Annotated[int, Field(ge=1, le=10**9)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NotNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
OpenShare = Annotated[float, Field(gt=0, lt=1)]

WHOLE_NUMBERS: dict[str, Any] = {
    "tuned_layers": Annotated[int, Field(ge=0)] | Literal["all"],
    "head_start": Annotated[int, Field(ge=0, le=10**9)],
    "more_rows": Count,
    "rows_per_epoch": Count | Literal["all"],
    "epochs": Annotated[int, Field(ge=1, le=10_000)],
    "batch_size": Count,
}
FRACTIONS: dict[str, Any] = {
    "trunk_share": Annotated[float, Field(gt=0, le=1)],
    "dropout": Annotated[float, Field(ge=0, lt=1)],
    "balance": Annotated[float, Field(ge=0, le=1)],
    "learning_rate": Positive,
    "head_learning_rate": Positive,
    "weight_decay": NotNegative,
}
# `max_tokens` takes no range: each of its values costs a tokenization and a trunk pass.
TYPES: dict[str, Any] = {
    **get_type_hints(Recipe),
    "sampler": Literal[tuple(SAMPLERS)],
    **WHOLE_NUMBERS,
    **FRACTIONS,
    "max_tokens": Annotated[int, Field(ge=8, le=8192)],
}
# What a parameter with no annotation may be, by its default.
UNANNOTATED: dict[type, Any] = {bool: bool, str: str, float: float, int: int | float}
Scalar = bool | int | float | str
When = dict[str, tuple[Any, ...]]
VoteCount = Annotated[int, Field(ge=1, le=100)]
VOTES: Any = VoteCount | Annotated[dict[Annotated[str, BeforeValidator(str)], VoteCount], Field(min_length=1)]
MOST_COMBINATIONS = 1000
CASE_KEYS = ("when", "values", "low", "high", "log")


class LinearFileEntry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    encoder: str
    depths: Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], Field(min_length=1)] = (
        LinearEntry.depths
    )
    least_rows: Annotated[int, Field(ge=0)] = 0


class ListedFeatures(BaseModel):
    model_config = ConfigDict(extra="forbid")

    encoder: str
    depths: Annotated[list[Count], Field(min_length=1)]
    max_tokens: Annotated[int, Field(ge=8, le=8192)] = Features.max_tokens
    truncation: Truncation = Features.truncation
    prefix: str | None = None


class ListedHead(BaseModel):
    model_config = ConfigDict(extra="forbid")

    features: Annotated[list[ListedFeatures], Field(min_length=1)]
    tfidf: bool = False
    more_rows: Count | None = None


class ListedTfidf(BaseModel):
    model_config = ConfigDict(extra="forbid")

    encoder: Literal["tfidf"] = "tfidf"
    c: Positive
    naive_bayes: bool
    most_entries: Count | None = None


class SpaceFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: int = 1
    description: str = ""
    parameters: dict[str, Any] = {}
    start: list[dict[str, Any]] = []
    promote: list[dict[str, Any]] = []
    linear: list[LinearFileEntry] = []
    recipes: list[dict[str, Any]] = []
    search: Literal["tpe", "grid"] = "tpe"
    sample: Annotated[float, Field(gt=0, le=1)] | None = None
    split: Literal["folds", "single"] = "folds"
    threshold: OpenShare | None = None
    multilingual: dict[str, str | None] = {}
    fit_budget: bool = False


class _MistakeError(Exception):
    def __init__(self, place: str, problem: str) -> None:
        super().__init__(f"{place}: {problem}")


def load_space(name_or_path: str, encoders: list[str]) -> Space:
    """`encoders`, if there are any, replace the file's."""
    path = find_yaml(name_or_path, "search_spaces")
    return space_in(load_yaml(path, SpaceFile), path, path.read_text(encoding="utf-8-sig"), encoders)


def space_in(file: SpaceFile, path: Path, text: str, encoders: list[str]) -> Space:
    try:
        reader = _Reader(file, path)
        parameters = {name: reader.cases(name, given) for name, given in file.parameters.items()}
        space = Space(
            path.stem,
            file.description,
            parameters,
            start=tuple(each for given in file.start for each in reader.starts(given, parameters)),
            promote=tuple(map(reader.promotion, file.promote)),
            recipes=tuple(map(reader.listed, file.recipes)),
            linear=tuple(LinearEntry(_encoder_name(e.encoder), e.depths, e.least_rows) for e in file.linear),
            single_split=file.split == "single",
            threshold=file.threshold,
            multilingual={
                _encoder_name(own): other and _encoder_name(other) for own, other in file.multilingual.items()
            },
            fit_budget=file.fit_budget,
            sample=file.sample,
            text=text,
        )
        if encoders:
            space = space.with_encoders([_encoder_name(name) for name in encoders])
        space = _grid(space) if file.search == "grid" else space
        _check_whole(space)
    except _MistakeError as mistake:
        raise UserError(f"{path}: {mistake}") from None
    return space


def _grid(space: Space) -> Space:
    _check_encoder(space)
    for key in ("start", "promote", "linear", "recipes", "multilingual", "fit_budget"):
        if getattr(space, key):
            raise _MistakeError(key, "`search: grid` trains what `parameters` list, and no more. Remove one.")
    for field, cases in space.parameters.items():
        if any(isinstance(case.domain, Range) for case in cases):
            raise _MistakeError(f"parameters.{field}", "a grid takes no range. List its values.")
    if len((grid := space.as_grid(MOST_COMBINATIONS)).recipes) > MOST_COMBINATIONS:
        raise _MistakeError(
            "search", f"the grid has over {MOST_COMBINATIONS:,} combinations. List fewer, or remove `search`."
        )
    return grid


def _check_encoder(space: Space) -> None:
    tuned = filter(is_tuned, space.recipes or [{}])
    if "encoder" not in space.parameters and not all("encoder" in each for each in tuned):
        raise _MistakeError("parameters", "there is no `encoder`. Add one, or give --model.")


def _check_whole(space: Space) -> None:
    _check_encoder(space)
    if space.sample and space.fit_budget:
        raise _MistakeError("sample", "`fit_budget` takes its own sample. Remove one of the two.")
    for key in (key for key in ("start", "promote", "linear") if space.recipes and getattr(space, key)):
        raise _MistakeError(key, "a space that lists `recipes` searches nothing. Remove one of the two.")
    for name in (each.encoder for each in space.linear if each.encoder not in space.values("encoder")):
        raise _MistakeError("linear", f"{name!r} is outside `parameters.encoder`. Add it there.")
    if len({each.encoder for each in space.linear}) < len(space.linear):
        raise _MistakeError("linear", "an encoder is named twice. List all of its depths in one entry.")
    if space.multilingual and not next(iter(space.multilingual.values())):
        raise _MistakeError("multilingual", "the first encoder tells the language, so it needs a stand-in.")
    if space.recipes and (space.multilingual or space.fit_budget):
        raise _MistakeError("recipes", "these are trained as listed. Remove `multilingual` and `fit_budget`.")
    if space.multilingual and set(space.multilingual) != set(space.values("encoder")):
        raise _MistakeError(
            "multilingual", "name a stand-in for each of `parameters.encoder`, and for no other."
        )
    if "only" in space.parameters:
        raise _MistakeError(
            "parameters.only", "trials of different targets cannot be compared. Use it under `recipes`."
        )
    space.entries()


class _Reader:
    """Knows the keys that one file may have: a recipe's fields, and what its components declare."""

    def __init__(self, file: SpaceFile, path: Path) -> None:
        self._path, self._folder = path, path.parent
        self._pinned: dict[tuple[str, str], str] = {}
        # For each parameter, the field and name of each component that declares it.
        self._declared: dict[str, dict[tuple[str, str], Parameter]] = {}
        written = [
            each for key in ("parameters", "promote", "recipes") for each in _listed(getattr(file, key))
        ]
        for field, built_in in COMPONENTS.items():
            named = [
                self._component(field, name, f"{key}.{field}")
                for key in ("parameters", "promote", "recipes")
                for each in _listed(getattr(file, key))
                for entry in _entries(each.get(field, []))
                for name in _listed(entry.get("values", []))
                if isinstance(name, str) and name
            ]
            for name in named:
                self._declare(field, name, {key for each in written for key in each})
            # An unused built-in's key is allowed, to no effect, unless a plug-in might be meant to get it.
            for name in () if any(map(plugins.is_plugin, named)) else built_in:
                for key, parameter in declared(field, name).items():
                    self._declared.setdefault(key, {(field, name): parameter})
        self._keys = tuple(key for field in FIELDS for key in (field, *self._declared_by(field)))

    def cases(self, field: str, given: Any) -> tuple[Case, ...]:
        place, entries = f"parameters.{field}", _entries(given)
        _check_key(field, self._keys, "parameters")
        cases = []
        for index, entry in enumerate(entries):
            for key in entry:
                _check_key(key, CASE_KEYS, place)
            name = field if len(entries) == 1 else f"{field}.{index}"
            when = self._conditions(field, entry.get("when", {}))
            cases.append(Case(name, when, self._domain(field, entry, when, place)))
        return tuple(cases)

    def starts(self, given: dict[str, Any], parameters: dict[str, tuple[Case, ...]]) -> list[Settings]:
        settings = self.settings({name: value for name, value in given.items() if name != "repeat"}, "start")
        for field, value in settings.items():
            if not any(value in case.domain for case in parameters.get(field, ())):
                raise _MistakeError(
                    f"start.{field}", f"{given[field]!r} is outside `parameters`. Add it there."
                )
        repeats = _checked(Annotated[int, Field(ge=1, le=1000)], given.get("repeat", 1), "start.repeat")
        return [settings] * repeats

    def listed(self, given: dict[str, Any]) -> Settings:
        own = {name: value for name, value in given.items() if name != "votes"}
        votes = {"votes": _checked(VOTES, given["votes"], "recipes.votes")} if "votes" in given else {}
        if own.get("encoder") == "tfidf":
            return validated(own, ListedTfidf, self._path).model_dump() | votes
        if "features" not in own:
            return self.settings(own, "recipes") | votes
        head = validated(own, ListedHead, self._path).model_dump()
        for each in head["features"]:
            each |= {"encoder": _encoder_name(each["encoder"]), "depths": sorted(set(each["depths"]))}
        return head | votes

    def promotion(self, given: dict[str, Any]) -> Settings:
        for field in given.keys() & {"encoder", "only"}:
            raise _MistakeError(f"promote.{field}", "a promoted recipe keeps its own. Remove it.")
        return self.settings(given, "promote")

    def settings(self, given: dict[str, Any], place: str) -> Settings:
        for field in given:
            _check_key(field, self._keys, place)
        when = {
            key: (self._value(key, given[key], {}, f"{place}.{key}"),) for key in COMPONENTS if key in given
        }
        return {field: self._value(field, value, when, f"{place}.{field}") for field, value in given.items()}

    def _component(self, field: str, name: str, place: str) -> str:
        if (field, name) not in self._pinned:
            try:
                self._pinned[field, name] = plugins.pin(name, COMPONENTS[field], self._folder)
            except UserError as error:
                raise _MistakeError(place, str(error)) from None
        return self._pinned[field, name]

    def _declare(self, field: str, name: str, written: set[str]) -> None:
        """`written` are the keys that the file has."""
        place, found = plugins.unpinned(name), plugins.find(name, COMPONENTS[field])
        parameters = plugins.parameters_of(found)
        for key in sorted(written & plugins.signature_of(found).keys() - parameters.keys()):
            raise _MistakeError(place, f"it would never get `{key}`. Put that after a `*` in its signature.")
        needed = [
            each
            for each in plugins.signature_of(found).values()
            if each.kind is each.POSITIONAL_OR_KEYWORD and each.default is each.empty
        ]
        if field == "loss" and len(needed) > (not isinstance(found, type)):
            raise _MistakeError(
                place, "write a loss as `def loss(batch, *, option=1.0)`. See docs/extending.md."
            )
        for key, parameter in parameters.items():
            if key == "dropout":
                continue
            if key in (*FIELDS, "repeat", "votes", "features"):
                raise _MistakeError(
                    place, f"its parameter `{key}` has the name of a recipe's field. Rename it."
                )
            if parameter.default is not parameter.empty and not isinstance(parameter.default, Scalar | None):
                raise _MistakeError(place, f"`{key}` must default to a number, a string, a boolean or None.")
            others = self._declared.setdefault(key, {})
            if rival := next((other for other_field, other in others if other_field != field), None):
                raise _MistakeError(
                    place, f"{plugins.unpinned(rival)} has a parameter `{key}` too. Rename one."
                )
            others[field, name] = parameter

    def _declared_by(self, field: str) -> list[str]:
        return [key for key, owners in self._declared.items() if any(field == each for each, _ in owners)]

    def _conditions(self, field: str, given: Any) -> dict[str, tuple[Any, ...]]:
        place = f"parameters.{field}.when"
        if not isinstance(given, dict):
            raise _MistakeError(place, "expected a mapping, such as {loss: focal}.")
        for name in given:
            _check_key(name, self._keys, place)
            if self._keys.index(name) >= self._keys.index(field):
                raise _MistakeError(place, f"`{name}` is not drawn before `{field}`, so it cannot decide it.")
        return {name: self._values(name, values, {}, place) for name, values in given.items()}

    def _domain(self, field: str, entry: dict[str, Any], when: When, place: str) -> Domain:
        keys = entry.keys() - {"when"}
        if keys == {"values"}:
            return Choice(self._values(field, entry["values"], when, place))
        if keys - {"log"} != {"low", "high"}:
            raise _MistakeError(place, "give either `values`, or both `low` and `high`.")
        low, high = (self._value(field, entry[end], when, place) for end in ("low", "high"))
        may_range = field in WHOLE_NUMBERS | FRACTIONS | self._declared
        if not may_range or not {type(low), type(high)} <= {int, float}:
            raise _MistakeError(place, "this cannot be a range. Give a list of values.")
        if low > high:
            raise _MistakeError(place, f"the range is empty: low ({low}) is above high ({high}). Swap them.")
        log = _checked(bool, entry.get("log", False), f"{place}.log")
        if log and low <= 0:
            raise _MistakeError(place, "a range with `log` must start above 0.")
        return Choice((low,)) if low == high else Range(low, high, log, whole=type(low) is type(high) is int)

    def _values(self, field: str, given: Any, when: When, place: str) -> tuple[Any, ...]:
        if given in ([], None) or (given == "" and field != "prefix"):
            raise _MistakeError(place, "there is nothing to choose from. Give one value or more.")
        return tuple(dict.fromkeys(self._value(field, value, when, place) for value in _listed(given)))

    def _value(self, field: str, given: Any, when: When, place: str) -> Any:
        """A declared parameter must suit every component that can get it, given `when`."""
        if field in self._declared:
            for (owner, name), parameter in self._declared[field].items():
                if name in when.get(owner, [name]):
                    given = _checked(_type_of(parameter), given, place)
            return _checked(
                Annotated[float, Field(allow_inf_nan=False)] if type(given) is float else Scalar, given, place
            )
        value = _checked(TYPES[field], given, place)
        if field in COMPONENTS:
            return self._component(field, value, place)
        return _encoder_name(value) if field == "encoder" else value


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


def _entries(given: Any) -> list[dict[str, Any]]:
    """A field's cases, however it is written."""
    if isinstance(given, list) and given and all(isinstance(each, dict) for each in given):
        return given
    return [given if isinstance(given, dict) else {"values": given}]


def _type_of(parameter: Parameter) -> Any:
    if parameter.annotation is parameter.empty:
        return UNANNOTATED.get(type(parameter.default), Scalar)
    return parameter.annotation


def _encoder_name(name: str) -> str:
    """A folder by its absolute path, so that a stored recipe means the same from anywhere."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if name and folder.is_dir() else name


def _checked(kind: Any, given: Any, place: str) -> Any:
    try:
        return TypeAdapter(kind).validate_python(given)
    except PydanticUserError:
        raise _MistakeError(
            place, "a space can set numbers, strings and booleans. Annotate it as one."
        ) from None
    except ValidationError as error:
        raise _MistakeError(place, f"{given!r} is not allowed. {error.errors()[0]['msg']}.") from None


def _check_key(key: Any, known: tuple[str, ...], place: str) -> None:
    if key == "revision" and "encoder" in known:
        raise _MistakeError(place, "a revision is part of its encoder's name: write owner/model@revision.")
    if key not in known:
        declaring = " A plug-in declares its parameters after a `*` in its signature." * ("encoder" in known)
        raise _MistakeError(place, f"unknown key {key!r}. {suggest(str(key), known)}{declaring}")
