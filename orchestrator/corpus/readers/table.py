"""A user's own tables, with a held-out table's labels joined by id where they are in another file."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.corpus.io.grid import Layout
from orchestrator.corpus.io.headers import ID_NAMES, TEXT_NAMES, column_key
from orchestrator.corpus.io.lines import first_characters
from orchestrator.corpus.io.reading import read_table
from orchestrator.corpus.io.tables import Place, Table
from orchestrator.corpus.labels.cells import NO_LABEL
from orchestrator.corpus.labels.structured import with_label_lists
from orchestrator.corpus.readers.splits import Splits, refuse_unused_split, split_by_column, split_column
from orchestrator.corpus.task import Task
from orchestrator.errors import UserError, counted, first_few, quoted


def read_tables(task: Task, data: Path) -> Splits:
    table = _read(locate(task.spec.train or "", task, data), task)
    table = with_label_lists(table, task)
    if not task.spec.split:
        refuse_unused_split(task, table)
    column = split_column(task.spec, table)
    return split_by_column(table, column) if column else Splits(table, {})


def add_heldout_tables(splits: Splits, task: Task, data: Path) -> Splits:
    """Adds those that the task names to what its reader found."""
    heldout = dict(splits.heldout)
    for split, name in task.spec.heldout.items():
        path = locate(name, task, data)
        if split in heldout:
            raise UserError(f"Both {splits.train.path} and {path} have the rows of {split!r}. Give only one.")
        if labels := task.spec.heldout_labels.get(split):
            table = with_labels(_read_unlabelled(path, task), locate(labels, task, data), task)
        else:
            table = _read(path, task)
        heldout[split] = with_label_lists(table, task)
    moved = [
        f"{name} is gone, so {locate(name, task, data)} was read in its place."
        for name in task.spec.files
        if (written := Path(name).expanduser()).is_absolute() and not written.is_file()
    ]
    return replace(splits, heldout=heldout, notes=[*splits.notes, *moved])


def extra_tables(task: Task, data: Path) -> list[Table]:
    return [with_label_lists(_read(locate(name, task, data), task), task) for name in task.spec.extra]


def locate(name: str, task: Task, data: Path) -> Path:
    written = Path(name).expanduser()
    ending = _own_ending(written, task) if written.is_absolute() else written
    candidates = dict.fromkeys([task.path.parent / written, data / ending, data / task.name / ending])
    for path in candidates:
        if path.is_file():
            return path
    if written.is_absolute():
        raise UserError(
            f"{task.path} names the file {name}, which is gone, and {data} has no {ending}. "
            f"Put it back, or give the folder that now holds {ending} with --data."
        )
    raise UserError(
        f"{task.path} names the file {name}, which is not at {' or '.join(map(str, candidates))}. "
        "Put it beside the task file, or give its folder with --data."
    )


def with_labels(texts: Table, path: Path, task: Task) -> Table:
    """Every row of `texts` is kept. For a labelled one, messages point to the line of its labels."""
    ids = _ids(texts, path, task)
    gold, id_column = _read_gold(path, task, set(ids))
    columns = [column for column in dict.fromkeys(task.spec.label_columns) if gold.find([column])]
    notes = [*texts.notes, *gold.notes]
    labels = _by_id(gold, id_column, columns, notes)
    notes += _unmatched(texts, ids, path, list(labels))
    replaced = [found for column in columns if (found := texts.find([column]))]
    notes += [
        f"{texts.path.name}: took {name.strip()} from {path.name}, not from its own column."
        for name in replaced
        if any(map(str.strip, texts.column(name)))
    ]
    kept = [index for index, name in enumerate(texts.header) if name not in replaced]
    rows, places = [], []
    for row_id, row, place in zip(ids, texts.rows, texts.places, strict=True):
        cells, source = labels.get(row_id) or ([NO_LABEL] * len(columns), place)
        rows.append([*(row[index] for index in kept), *cells])
        places.append(source)
    header = [*(texts.header[index] for index in kept), *columns]
    return replace(texts, header=header, rows=rows, places=places, notes=notes)


def _read(path: Path, task: Task) -> Table:
    spec = task.spec
    expected = [*(spec.text or TEXT_NAMES), *([spec.id] if spec.id else ID_NAMES), *spec.label_columns]
    return read_table(path, [*expected, *filter(None, (spec.group, spec.split, spec.source))], spec.layout)


def _read_unlabelled(path: Path, task: Task) -> Table:
    """With no header, it may have all the training table's columns, or all but the labels."""
    labels = set(map(column_key, task.spec.label_columns))
    others = tuple(name for name in task.spec.columns if column_key(name) not in labels)
    try:
        return _read(path, task)
    except UserError:
        if not others:
            raise
    return _read(path, replace(task, spec=task.spec.model_copy(update={"columns": others})))


def _own_ending(path: Path, task: Task) -> Path:
    """The file's name, with as many folders as tell train/rows.csv from the task's test/rows.csv."""
    others = {Path(name).expanduser() for name in task.spec.files} - {path}
    for length in range(1, len(path.parts)):
        if all(other.parts[-length:] != path.parts[-length:] for other in others):
            return Path(*path.parts[-length:])
    return path.relative_to(path.anchor)


def _ids(texts: Table, path: Path, task: Task) -> list[str]:
    name = texts.id_column(task.spec.id)
    if name is None:
        raise UserError(
            f"The labels in {path} are joined by id, but {texts.path} has no id column. "
            f"Name it with {task.setting('id', 'COLUMN')}."
        )
    places: dict[str, Place] = {}
    for row_id, place in zip(map(str.strip, texts.column(name)), texts.places, strict=True):
        if row_id in places:
            raise UserError(
                f"{place}: the id {quoted(row_id)} is also that of {places[row_id]}, so {path.name} cannot "
                "label them. Give each row an id of its own."
            )
        places[row_id] = place
    return list(places)


def _read_gold(path: Path, task: Task, ids: set[str]) -> tuple[Table, str]:
    """The table with the task's names on its label columns, and its id column."""
    columns = list(dict.fromkeys(task.spec.label_columns))
    id_names = [*filter(None, [task.spec.id]), *ID_NAMES]
    layout = _layout(path, task.spec.layout)
    gold = None
    # A file with no header may fail here, and is read again below.
    with suppress(UserError):
        gold = read_table(path, [*id_names, *columns], layout)
    # Numbered columns and ids look alike, so a first row that holds an id is never a header.
    if gold is not None and ids.isdisjoint(map(str.strip, gold.header)):
        if gold.find(columns):
            return gold, gold.find(id_names) or gold.header[0]
        if id_column := gold.find(id_names):
            return _in_order(gold, id_column, columns)
    gold = read_table(path, layout=replace(layout, headerless=True))
    return _in_order(gold, gold.header[0], columns)


def _layout(path: Path, texts: Layout) -> Layout:
    """It has columns of its own, and is often plain CSV beside texts that needed another delimiter."""
    layout = replace(texts, columns=(), headerless=False, sheet=None, multiline=False)
    if (
        layout.delimiter
        and layout.delimiter not in first_characters(path, layout.encoding).lstrip().split("\n")[0]
    ):
        return replace(layout, delimiter=None)
    return layout


def _in_order(gold: Table, id_column: str, columns: list[str]) -> tuple[Table, str]:
    """The columns beside the id are the task's label columns, in its order."""
    if len(gold.header) != len(columns) + 1:
        raise UserError(
            f"{gold.path} has {counted(len(gold.header), 'column')}, and no header that names a label. "
            f"It must hold the id and then {', '.join(columns)}, or have a header with those names."
        )
    names = iter(columns)
    # No label column has an empty name.
    return replace(gold, header=["" if name == id_column else next(names) for name in gold.header]), ""


def _by_id(
    gold: Table, id_column: str, columns: list[str], notes: list[str]
) -> dict[str, tuple[list[str], Place]]:
    labels: dict[str, tuple[list[str], Place]] = {}
    repeated = []
    ids = map(str.strip, gold.column(id_column))
    for row_id, place, *cells in zip(ids, gold.places, *map(gold.column, columns), strict=True):
        if row_id not in labels:
            labels[row_id] = cells, place
        elif labels[row_id][0] == cells:
            repeated.append(row_id)
        else:
            raise UserError(
                f"{place}: the id {quoted(row_id)} has another label in {labels[row_id][1]}. Remove one."
            )
    if repeated:
        rows = counted(len(repeated), "row")
        notes.append(f"{gold.path.name}: an id and its label recur in {rows} (id {first_few(repeated)}).")
    return labels


def _unmatched(texts: Table, ids: list[str], path: Path, labelled: list[str]) -> list[str]:
    known, given = set(ids), set(labelled)
    if known.isdisjoint(given):
        raise UserError(
            f"No id of {texts.path} ({first_few(map(quoted, ids), 3)}) is in {path} "
            f"({first_few(map(quoted, labelled), 3)}). Give these rows' labels, with the id first."
        )
    notes = []
    if missing := [row_id for row_id in ids if row_id not in given]:
        rows = counted(len(missing), "row")
        notes.append(f"{path.name} has no label for {rows} of {texts.path.name} (id {first_few(missing)}).")
    if extra := [row_id for row_id in labelled if row_id not in known]:
        rows = counted(len(extra), "row")
        notes.append(f"{path.name}: {rows} with an id that {texts.path.name} lacks (id {first_few(extra)}).")
    return notes
