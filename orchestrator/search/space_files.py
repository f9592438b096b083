"""Reading and checking a search space file."""

from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from orchestrator.errors import UserError, suggest
from orchestrator.models.heads import HEADS
from orchestrator.models.losses import LOSSES
from orchestrator.models.pooling import POOLINGS
from orchestrator.recipe import Recipe
from orchestrator.search.space import FIELDS, Case, Choice, Domain, Range, Settings, Space
from orchestrator.training.batches import SAMPLERS
from orchestrator.yaml_files import find_yaml, load_yaml

Count = Annotated[int, Field(ge=1, le=10**9)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NotNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
OpenShare = Annotated[float, Field(gt=0, lt=1)]

WHOLE_NUMBERS: dict[str, Any] = {
    "tuned_layers": Annotated[int, Field(ge=0)] | Literal["all"],
    "head_start": Annotated[int, Field(ge=0, le=10**9)],
    "rows_per_epoch": Count | Literal["all"],
    "epochs": Annotated[int, Field(ge=1, le=10_000)],
    "batch_size": Count,
}
FRACTIONS: dict[str, Any] = {
    "trunk_share": Annotated[float, Field(gt=0, le=1)],
    "dropout": Annotated[float, Field(ge=0, lt=1)],
    "alpha": OpenShare,
    "gamma": NotNegative,
    "balance": Annotated[float, Field(ge=0, le=1)],
    "learning_rate": Positive,
    "head_learning_rate": Positive,
    "weight_decay": NotNegative,
}
NAMED: dict[str, dict[str, Any]] = {"pooling": POOLINGS, "head": HEADS, "loss": LOSSES, "sampler": SAMPLERS}
# `max_tokens` takes no range: each of its values costs a tokenization and a trunk pass.
TYPES: dict[str, Any] = {
    **get_type_hints(Recipe),
    **{field: Literal[tuple(entries)] for field, entries in NAMED.items()},
    **WHOLE_NUMBERS,
    **FRACTIONS,
    "max_tokens": Annotated[int, Field(ge=8, le=8192)],
}
CASE_KEYS = ("when", "values", "low", "high", "log")


class SpaceFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: int = 1
    description: str = ""
    parameters: dict[str, Any] = {}
    start: list[dict[str, Any]] = []
    promote: list[dict[str, Any]] = []
    recipes: list[dict[str, Any]] = []
    split: Literal["folds", "single"] = "folds"
    threshold: OpenShare | None = None
    multilingual: dict[str, str] = {}
    fit_budget: bool = False


class _MistakeError(Exception):
    def __init__(self, place: str, problem: str) -> None:
        super().__init__(f"{place}: {problem}")


def load_space(name_or_path: str, encoders: list[str]) -> Space:
    """`encoders`, if there are any, replace the file's."""
    path = find_yaml(name_or_path, "search_spaces")
    file = load_yaml(path, SpaceFile)
    try:
        parameters = {name: _cases(name, given) for name, given in file.parameters.items()}
        space = Space(
            path.stem,
            file.description,
            parameters,
            start=tuple(each for given in file.start for each in _starts(given, parameters)),
            promote=tuple(map(_rung, file.promote)),
            recipes=tuple(_settings(given, "recipes") for given in file.recipes),
            single_split=file.split == "single",
            threshold=file.threshold,
            multilingual={
                _encoder_name(own): _encoder_name(other) for own, other in file.multilingual.items()
            },
            fit_budget=file.fit_budget,
        )
        if encoders:
            space = space.with_encoders([_encoder_name(name) for name in encoders])
        _check_whole(space)
    except _MistakeError as mistake:
        raise UserError(f"{path}: {mistake}") from None
    return space


def _check_whole(space: Space) -> None:
    if "encoder" not in space.parameters and not all("encoder" in each for each in space.recipes or [{}]):
        raise _MistakeError("parameters", "there is no `encoder`. Add one, or give --model.")
    if space.recipes and (key := "start" if space.start else "promote" if space.promote else None):
        raise _MistakeError(key, "a space that lists `recipes` searches nothing. Remove one of the two.")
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
    space.listed()


def _cases(field: str, given: Any) -> tuple[Case, ...]:
    place = f"parameters.{field}"
    _check_key(field, FIELDS, "parameters")
    is_cases = isinstance(given, list) and given and all(isinstance(each, dict) for each in given)
    entries = given if is_cases else [given if isinstance(given, dict) else {"values": given}]
    cases = []
    for index, entry in enumerate(entries):
        for key in entry:
            _check_key(key, CASE_KEYS, place)
        name = field if len(entries) == 1 else f"{field}.{index}"
        cases.append(Case(name, _conditions(field, entry.get("when", {})), _domain(field, entry, place)))
    return tuple(cases)


def _conditions(field: str, given: Any) -> dict[str, tuple[Any, ...]]:
    place = f"parameters.{field}.when"
    if not isinstance(given, dict):
        raise _MistakeError(place, "expected a mapping, such as {loss: focal}.")
    for name in given:
        _check_key(name, FIELDS, place)
        if FIELDS.index(name) >= FIELDS.index(field):
            raise _MistakeError(place, f"`{name}` is not drawn before `{field}`, so it cannot decide it.")
    return {name: _values(name, values, place) for name, values in given.items()}


def _domain(field: str, entry: dict[str, Any], place: str) -> Domain:
    keys = entry.keys() - {"when"}
    if keys == {"values"}:
        return Choice(_values(field, entry["values"], place))
    if keys - {"log"} != {"low", "high"}:
        raise _MistakeError(place, "give either `values`, or both `low` and `high`.")
    low, high = (_value(field, entry[end], place) for end in ("low", "high"))
    if field not in WHOLE_NUMBERS | FRACTIONS or "all" in (low, high):
        raise _MistakeError(place, "this cannot be a range. Give a list of values.")
    if low > high:
        raise _MistakeError(place, f"the range is empty: low ({low}) is above high ({high}). Swap them.")
    log = _checked(bool, entry.get("log", False), f"{place}.log")
    if log and low <= 0:
        raise _MistakeError(place, "a range with `log` must start above 0.")
    return Choice((low,)) if low == high else Range(low, high, log, whole=field in WHOLE_NUMBERS)


def _starts(given: dict[str, Any], parameters: dict[str, tuple[Case, ...]]) -> list[Settings]:
    settings = _settings({name: value for name, value in given.items() if name != "repeat"}, "start")
    for field, value in settings.items():
        if not any(value in case.domain for case in parameters.get(field, ())):
            raise _MistakeError(f"start.{field}", f"{value!r} is outside `parameters`. Add it there.")
    return [settings] * _checked(Annotated[int, Field(ge=1, le=1000)], given.get("repeat", 1), "start.repeat")


def _rung(given: dict[str, Any]) -> Settings:
    for field in given.keys() & {"encoder", "only"}:
        raise _MistakeError(f"promote.{field}", "a promoted recipe keeps its own. Remove it.")
    return _settings(given, "promote")


def _settings(given: dict[str, Any], place: str) -> Settings:
    for field in given:
        _check_key(field, FIELDS, place)
    return {field: _value(field, value, f"{place}.{field}") for field, value in given.items()}


def _values(field: str, given: Any, place: str) -> tuple[Any, ...]:
    if given in ([], None, ""):
        raise _MistakeError(place, "there is nothing to choose from. Give one value or more.")
    values = given if isinstance(given, list) else [given]
    return tuple(dict.fromkeys(_value(field, value, place) for value in values))


def _value(field: str, given: Any, place: str) -> Any:
    value = _checked(TYPES[field], given, place)
    return _encoder_name(value) if field == "encoder" else value


def _encoder_name(name: str) -> str:
    """A folder by its absolute path, so that a stored recipe means the same from anywhere."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if name and folder.is_dir() else name


def _checked(kind: Any, given: Any, place: str) -> Any:
    try:
        return TypeAdapter(kind).validate_python(given)
    except ValidationError as error:
        raise _MistakeError(place, f"{given!r} is not allowed. {error.errors()[0]['msg']}.") from None


def _check_key(key: Any, known: tuple[str, ...], place: str) -> None:
    if key not in known:
        raise _MistakeError(place, f"unknown key {key!r}. {suggest(str(key), known)}")
