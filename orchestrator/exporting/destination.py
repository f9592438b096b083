"""Where `-o` writes. An output appears whole, and takes the place of nothing that the user would miss."""

import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from orchestrator.errors import UserError
from orchestrator.exporting.description import DESCRIPTION, GRAPH, VOCABULARY, WEIGHTS
from orchestrator.serving.manifest import MANIFEST, SCORES, SPACE
from orchestrator.storage.files import atomic, read_json, sync

ModelKind = Literal["export", "student", "saved ensemble"]
SAVED = (MANIFEST, SCORES, VOCABULARY, "encoders", "members")
# The first of each makes the folder a model.
PARTS: dict[ModelKind | None, tuple[str, ...]] = {
    "export": (DESCRIPTION, GRAPH, WEIGHTS, VOCABULARY, "tokenizers"),
    "student": (*SAVED, "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"),
    "saved ensemble": (*SAVED, SPACE),
    None: (),
}
# Starts a temporary folder's name. It is release 1's, so that what that release left is deleted too.
SCRATCH = ".orchestrator-draft-"


@dataclass(frozen=True)
class Input:
    """A file or folder that no output may replace."""

    path: Path
    # Ends the sentence "It is …".
    role: str


def check_file(path: Path, inputs: Iterable[Input], is_earlier: Callable[[Path], bool], force: bool) -> None:
    """Before the long work. `is_earlier` tells an output of the same command."""
    with _writing(path):
        # The output is renamed into place, which would replace a link such as /dev/stdout, or a device.
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise UserError(f"{path} is a folder, a link or a device. Give -o the name of a plain file.")
        if path.exists():
            earlier = is_earlier(path)
            _refuse_inputs(path, inputs, earlier)
            if not (earlier or force or path.stat().st_size == 0):
                raise UserError(
                    f"{path} exists, and is not an earlier output of this command. "
                    "Give -o another name, or --force to replace it."
                )
        _try_writing(path.parent)


def check_folder(folder: Path, inputs: Iterable[Input], kind: ModelKind, force: bool) -> None:
    """Before the long work."""
    with _writing(folder):
        real = folder.resolve()
        if real.exists() and not real.is_dir():
            raise UserError(f"{folder} exists, and is not an empty folder. Give -o a new folder.")
        # The output is written beside it and then renamed, which cannot cross into another file system.
        if real.is_mount() or real == Path.cwd():
            raise UserError(f"{folder} is the current folder or a mount point. Give -o a new folder in it.")
        if real.exists() and any(real.iterdir()):
            earlier = _kind_of(real) == kind
            _refuse_inputs(folder, inputs, earlier)
            if not (earlier or force):
                raise UserError(
                    f"{folder} exists, and is not an empty folder or an earlier {kind}. "
                    "Give -o a new folder, or --force to replace its model and any files of the same names."
                )
        _try_writing(real.parent)


@contextmanager
def staged_file(path: Path, check: Callable[[], None]) -> Iterator[Path]:
    """A temporary file, alone in a hidden folder. It becomes `path` if the block and `check` pass."""
    with _scratch_in(path.parent) as scratch:
        temporary = scratch / path.name
        yield temporary
        sync(temporary)
        check()
        temporary.replace(path)
        sync(path.parent)


@contextmanager
def staged(folder: Path, check: Callable[[], None] | None = None) -> Iterator[Path]:
    """An empty folder whose content becomes the model in `folder` when the block ends well."""
    real = folder.resolve()
    with _scratch_in(real.parent) as scratch:
        with atomic(scratch / "new") as temporary:
            temporary.mkdir()
            yield temporary
        # Files may have been put there meanwhile.
        if check:
            check()
        else:
            check_folder(folder, (), "export", force=False)
        if real.exists():
            _replace_model(real, scratch / "new", scratch)
        else:
            (scratch / "new").rename(real)
        sync(real.parent)


def _replace_model(folder: Path, new: Path, discarded: Path) -> None:
    """Other files stay. What makes it a model goes first and comes last, so a kill leaves no mixture."""
    names = sorted((entry.name for entry in new.iterdir()), key=lambda name: name in (DESCRIPTION, MANIFEST))
    for name in (*PARTS[_kind_of(folder)], *names):
        with suppress(FileNotFoundError):
            (folder / name).rename(discarded / name)
    for name in names:
        (new / name).rename(folder / name)
    sync(folder)


def _kind_of(folder: Path) -> ModelKind | None:
    """By content, since other programs use these file names too."""
    with suppress(UserError, OSError, LookupError, TypeError):
        if (folder / DESCRIPTION).is_file():
            return "export" if "token_inputs" in read_json(folder / DESCRIPTION) else None
        manifest = read_json(folder / MANIFEST)
        voters = [
            fold for each in (*manifest["members"], *manifest["ngram_members"]) for fold in each["folds"]
        ]
        return "student" if len(voters) == 1 and not (folder / SCORES).exists() else "saved ensemble"
    return None


def _refuse_inputs(path: Path, inputs: Iterable[Input], earlier: bool) -> None:
    """An `earlier` output may lie in a folder that is an input, but it may not be an input itself."""
    for each in inputs:
        if not each.path.exists():
            continue
        if path.samefile(each.path):
            cause = f"is {each.role}"
        elif _holds(path, each.path):
            cause = f"holds {each.path}, which is {each.role}"
        elif _holds(each.path, path) and not earlier:
            cause = f"is inside {each.role}"
        else:
            continue
        raise UserError(f"{path} {cause}. An input is never replaced: give -o another name.")


def _holds(folder: Path, path: Path) -> bool:
    return any(map(folder.samefile, path.resolve().parents))


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def _try_writing(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()


@contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    """A hidden folder, which is in use while its lock is held. Those of killed commands go first."""
    for left in folder.glob(f"{SCRATCH}{'[0-9a-f]' * 16}"):
        # One that is in use, or another user's.
        with suppress(Timeout, OSError), _holding(left):
            pass
    scratch = folder / f"{SCRATCH}{uuid.uuid4().hex[:16]}"
    folder.mkdir(parents=True, exist_ok=True)
    with _holding(scratch):
        scratch.mkdir()
        yield scratch


@contextmanager
def _holding(scratch: Path) -> Iterator[None]:
    """Deletes it afterwards. The lock is beside it, so that it never exists unlocked while in use."""
    lock = scratch.with_name(f"{scratch.name}.lock")
    held = FileLock(lock).acquire(blocking=False)
    try:
        with held:
            try:
                yield
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    finally:
        lock.unlink(missing_ok=True)
