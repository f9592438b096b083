"""Finding and checking the YAML files that describe tasks and search spaces."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, TypeVar, Union, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from orchestrator.bundled_files import bundled_folder
from orchestrator.errors import UserError, suggest

VERSION = 1
Model = TypeVar("Model", bound=BaseModel)
KeyPath = Sequence[str | int]


class AsWritten(BaseModel):
    """A model that gets every scalar as text, so that the labels no, 007 and 1.0 keep their spelling."""


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _TextLoader(_Loader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        "<": yaml.SafeLoader.yaml_implicit_resolvers["<"]
    }


# YAML 1.1 reads a learning rate such as 1e-5 as text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def built_in_files(folder: Literal["tasks", "search_spaces"]) -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled_folder(folder).glob("*.yaml"))}


def find_yaml(name_or_path: str, folder: Literal["tasks", "search_spaces"]) -> Path:
    """A built-in name wins over a file of that name, which can be given as ./name."""
    built_in = built_in_files(folder)
    if name_or_path in built_in:
        return built_in[name_or_path]
    path = Path(name_or_path).expanduser()
    noun = "task" if folder == "tasks" else "search space"
    try:
        if path.is_file():
            return path.resolve()
    except OSError as error:
        raise UserError(f"Cannot read the {noun} file {path}: {error.strerror}.") from None
    raise UserError(
        f"{name_or_path!r} is neither a built-in {noun} nor a file. {suggest(path.stem, built_in)}"
    )


def load_yaml(path: Path, model: type[Model]) -> Model:
    content = _parse(path, _TextLoader if issubclass(model, AsWritten) else _Loader)
    version = str(content.pop("version", VERSION))
    if version != str(VERSION):
        upgrade = "Upgrade: in a checkout of a later release, run `pip install .`"
        remedy = upgrade if version.isdecimal() and int(version) else "Write `version: 1`"
        raise UserError(f"{path}: version is {version}, but this release reads version {VERSION}. {remedy}.")
    return validated(content, model, path)


def validated(content: dict[str, Any], model: type[Model], path: Path) -> Model:
    """`path` is the file that a complaint is about."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        raise UserError(f"{path}: {_explain(error, model, content)}") from None


def _parse(path: Path, loader: type[_Loader]) -> dict[Any, Any]:
    try:
        content = yaml.load(path.read_text(encoding="utf-8-sig"), loader)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Give a YAML file saved as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line}: not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{path}: not valid YAML: {error}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must be a YAML file of `key: value` lines.")
    return content


def _explain(error: ValidationError, model: type[BaseModel], content: Any) -> str:
    """The most telling of pydantic's complaints: a typo also shows as a missing key, and in a union often."""
    complaints = []
    for detail in error.errors():
        path = _written_path(detail["loc"], content)
        if detail["type"] == "extra_forbidden":
            known = _valid_keys(model, path[:-1])
            rank = 0 if path[-1] in known else 3
            text = f"unknown key. {suggest(str(path[-1]), known)}" if known else "unknown key."
            if path[-1] in known:
                text = "this key does not go with the others beside it."
        elif detail["type"] == "missing":
            rank, path, text = 1, [*path, detail["loc"][-1]], "this key is required."
        elif detail["type"] == "value_error":
            rank, text = 2, detail["msg"].removeprefix("Value error, ")
        else:
            rank, text = 1, f"{detail['msg']}, but it is {detail['input']!r}."
        where = ".".join(map(str, path))
        complaints.append((rank, len(path), f"{where}: {text}" if where else text))
    return max(complaints, key=lambda complaint: complaint[:2])[2]


def _written_path(location: KeyPath, content: Any) -> list[str | int]:
    """Pydantic's location without the names that it gives to the branches of a union."""
    path: list[str | int] = []
    for part in location:
        in_list = isinstance(content, list) and isinstance(part, int) and part < len(content)
        if in_list or (isinstance(content, dict) and part in content):
            path.append(part)
            content = content[part]
    return path


def _valid_keys(annotation: Any, path: KeyPath) -> list[str]:
    keys: list[str] = []
    for option in _options(annotation):
        if get_origin(option) is None and isinstance(option, type) and issubclass(option, BaseModel):
            fields = {field.alias or name: field.annotation for name, field in option.model_fields.items()}
            keys += _valid_keys(fields.get(str(path[0])), path[1:]) if path else fields
        elif path:
            keys += [key for inner in get_args(option) for key in _valid_keys(inner, path[1:])]
    return list(dict.fromkeys(keys))


def _options(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) in (Union, UnionType, Annotated):
        for inner in get_args(annotation):
            yield from _options(inner)
    else:
        yield annotation
