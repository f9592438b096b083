"""Finding a loss, head, pooling or metric by its name, or as `module:object` in the user's own code.

A user's file is copied and known by a digest of its content, as `module:object@digest`. So workers and saved
ensembles run exactly the code that was swept, and an edit makes a new recipe instead of changing an old one.
"""

import ast
import inspect
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType, SimpleNamespace
from typing import Any, get_type_hints

from orchestrator.errors import UserError, suggest
from orchestrator.storage.files import atomic, digest, remove

NAME = re.compile(r"(?P<module>\w+(?:\.\w+)*):(?P<object>\w+)(?:@(?P<digest>[0-9a-f]{16}))?")

# By path from the folder that they are imported from.
Sources = dict[str, bytes]

# The folders of copies that this process may import from.
_allowed: dict[Path, None] = {}
_sources: dict[str, Sources] = {}
_modules: dict[tuple[str, str], ModuleType] = {}


def is_plugin(name: str) -> bool:
    return ":" in name


def unpinned(name: str) -> str:
    """As the user wrote it."""
    return name.partition("@")[0]


def pin(name: str, built_in: Mapping[str, Any], folder: Path) -> str:
    """Checks a name from a file in `folder`, and gives the one to store.

    The module is looked for there, in the working directory, and on Python's path. An installed one is not
    copied, and keeps its name.
    """
    if not is_plugin(name):
        find(name, built_in)
        return name
    name, module = unpinned(name), _parsed(name)["module"]
    places = [folder, Path.cwd(), *(Path(each) for each in sys.path if not _is_library(each))]
    top = module.partition(".")[0]
    if top != __package__ and (home := next((each for each in places if _holds(each, top)), None)):
        with _explained(name), TemporaryDirectory() as copy:
            _, sources = _import_apart(module, home.resolve())
            _check_imports(sources, home)
            # As a worker will, so that code which needs more of its folder fails here and now.
            _write(sources, Path(copy))
            imported, _ = _import_apart(module, Path(copy))
        key = _digest(sources)
        _sources[key], _modules[module, key] = sources, imported
        name = f"{name}@{key}"
    find(name, built_in)
    return name


def find(name: str, built_in: Mapping[str, Any]) -> Any:
    if not is_plugin(name):
        if name not in built_in:
            raise UserError(f"{name!r} is unknown. {suggest(name, built_in)} Or name yours as module:object.")
        return built_in[name]
    module, attribute, key = _parsed(name).groups()
    with _explained(name):
        if key and (module, key) not in _modules:
            _modules[module, key], _ = _import_apart(module, _copy_of(name, key))
        imported = _modules[module, key] if key else import_module(module)
    if not callable(found := getattr(imported, attribute, None)):
        own = [known for known, each in vars(imported).items() if getattr(each, "__module__", None) == module]
        hint = suggest(attribute, own) if own else ""
        raise UserError(f"{module} has no function or class {attribute!r}. {hint}".strip())
    return found


def parameters_of(plugin: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """What a plug-in declares: its keyword-only parameters."""
    function: Any = plugin
    scope = getattr(
        inspect.unwrap(function.__init__ if inspect.isclass(plugin) else function), "__globals__", {}
    )
    return {
        name: _evaluated(each, scope)
        for name, each in signature_of(plugin).items()
        if each.kind is each.KEYWORD_ONLY
    }


def signature_of(plugin: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(plugin).parameters
    except ValueError:  # Compiled code has none.
        return {}


def _evaluated(parameter: inspect.Parameter, scope: dict[str, Any]) -> inspect.Parameter:
    """A postponed annotation may name what only a type checker imports, and then counts as none."""
    try:
        hints = get_type_hints(
            SimpleNamespace(__annotations__={"it": parameter.annotation}), scope, include_extras=True
        )
    except (NameError, SyntaxError, TypeError):
        return parameter.replace(annotation=parameter.empty)
    return parameter.replace(annotation=hints["it"])


def allow(folder: Path) -> None:
    """Lets `find` import the copies that `store` put in `folder`. Nothing is imported yet."""
    _allowed[folder] = None


def damaged_copies(names: Iterable[str], folder: Path) -> dict[Path, str]:
    """Those that `folder` lacks, or that are not as they were stored, with a name for each."""
    keys = {key: name for name in filter(is_plugin, names) if (key := _parsed(name)["digest"])}
    return {folder / key: name for key, name in keys.items() if _digest(_read(folder / key)) != key}


def store(names: Iterable[str], folder: Path) -> None:
    """Copies the code of those that are pinned. It is not imported."""
    for copy, name in damaged_copies(names, folder).items():
        sources = _sources.get(copy.name) or _read(_copy_of(name, copy.name))
        remove(copy)
        with atomic(copy) as temporary:
            _write(sources, temporary)


def _parsed(name: str) -> re.Match[str]:
    if NAME.fullmatch(name) and ".py:" in name:
        raise UserError(f"{name!r} names a file, not its module: write {name.replace('.py:', ':')}.")
    if (match := NAME.fullmatch(name)) is None:
        raise UserError(
            f"{name!r} is not module:object. For `dice` in my_losses.py, write my_losses:dice. "
            "A module's name has letters, digits and _ alone."
        )
    return match


def _is_library(path: str) -> bool:
    installed = {"site-packages", "dist-packages"} & set(Path(path).parts)
    return bool(installed) or path.startswith(sysconfig.get_path("stdlib"))


def _holds(folder: Path, top: str) -> bool:
    spec = PathFinder.find_spec(top, [str(folder)])
    # Any folder passes for a namespace package.
    return spec is not None and (spec.origin is not None or any((folder / top).glob("*.py")))


def _import_apart(module: str, folder: Path) -> tuple[ModuleType, Sources]:
    """With the files of `folder` that it imported. None stays in `sys.modules`, so versions never mix."""
    top = module.partition(".")[0]
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == top}
    before, writes_no_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.path_importer_cache.pop(str(folder), None)
    sys.dont_write_bytecode = True
    try:
        imported = import_module(module)
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = writes_no_bytecode
        new = {name: name.partition(".")[0] for name in sys.modules.keys() - before}
        tops = {top for top in new.values() if top in new and _holds(folder, top)}
        own = [sys.modules.pop(name) for name, top in new.items() if top in tops]
        sys.modules.update(hidden)
    files = sorted(Path(file) for each in own if (file := getattr(each, "__file__", None)))
    local = (file for file in files if file.is_relative_to(folder) and file.suffix == ".py")
    return imported, {file.relative_to(folder).as_posix(): file.read_bytes() for file in local}


def _copy_of(name: str, key: str) -> Path:
    copies = [folder / key for folder in _allowed if (folder / key).is_dir()]
    if whole := next((copy for copy in copies if _digest(_read(copy)) == key), None):
        return whole
    state = f"in {copies[0]} has been changed" if copies else "is missing"
    raise UserError(
        f"The stored copy of {unpinned(name)} {state}. Put it back, or run `sweep` and `ensemble` again."
    )


def _check_imports(sources: Sources, folder: Path) -> None:
    """An import inside a function runs too late to be copied, and where the user's folder is not."""
    for path, content in sources.items():
        functions = (node for node in ast.walk(ast.parse(content)) if isinstance(node, ast.FunctionDef))
        for node in (node for function in functions for node in ast.walk(function)):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            names = (
                [each.name for each in node.names] if isinstance(node, ast.Import) else [node.module or ""]
            )
            tops = {name.partition(".")[0] for name in names} - {__package__, *sys.modules}
            if getattr(node, "level", 0) or any(_holds(folder, top) for top in tops):
                raise UserError(
                    f"{folder / path}, line {node.lineno}: move this import to the top of the file, so that "
                    "workers get a copy of what it imports."
                )


def _write(sources: Sources, copy: Path) -> None:
    for path, content in sources.items():
        (copy / path).parent.mkdir(parents=True, exist_ok=True)
        (copy / path).write_bytes(content)


def _read(copy: Path) -> Sources:
    return {path.relative_to(copy).as_posix(): path.read_bytes() for path in copy.rglob("*.py")}


def _digest(sources: Sources) -> str:
    return digest(*(part for path in sorted(sources) for part in (path, sources[path])))


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # The user's code may raise anything.
        module = _parsed(name)["module"]
        absent = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
        where = "beside the file that names it or in the working directory, or install it"
        data = " Only code is copied: read other files by absolute paths that every node has." * isinstance(
            error, FileNotFoundError
        )
        remedy = f" Put {module.replace('.', '/')}.py {where}." * absent
        raise UserError(
            f"{unpinned(name)} cannot be imported: {describe_failure(error)}.{remedy}{data}"
        ) from error


def describe_failure(error: Exception) -> str:
    """With the last line of the user's own code that it passed through."""
    package = str(Path(__file__).parent)
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        each
        for each in frames
        if not (_is_library(each.filename) or each.filename.startswith((package, "<")))
    ]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {str(error).strip().rstrip('.')}{place}"
