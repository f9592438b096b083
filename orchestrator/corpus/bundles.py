"""Bundles: the rows that must share a fold and a side of the hold-out, or one would give away the other."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from orchestrator.corpus.copies import EMPTY, NEAR, WordSets, plain_texts, text_keys
from orchestrator.errors import counted, first_few, quoted
from orchestrator.rows import Corpus
from orchestrator.targets import Indices, Mask, Target

DEFAULT_FOLDS = 5
# A text in this many groups is a stock phrase, such as "thanks", and no sign that they belong together.
MANY_GROUPS = 5
# So few near-copies stay together, however rare their label is.
FEW_TEXTS = 4
# Rows that hold this share of a label would leave nothing to learn it from when they are validated.
NEARLY_ALL = 0.9
# Links kept from a text to earlier ones: enough to hold a set together, in bounded memory.
LINKS = 3
Links = NDArray[np.int32]


@dataclass(frozen=True)
class Bundles:
    # For each row: its bundle, numbered from 0, and its text's key.
    numbers: Indices
    keys: Indices
    # Different texts that are near-copies of an earlier one.
    near_copies: int
    notes: tuple[str, ...]


def find_bundles(corpus: Corpus) -> Bundles:
    """Training rows share a bundle if a chain of copies, near-copies, ids or groups links them."""
    rows = corpus.train
    keys = text_keys(rows.texts, corpus.cleaning)
    copies = numbered(np.where(keys == EMPTY, np.arange(len(rows)), keys))
    near, near_copies, notes = _near_copies(corpus, copies)
    links = [copies, near]
    if rows.groups is not None:
        groups = _by_cell(rows.groups)
        grouped = np.array([bool(group) for group in rows.groups])
        spreads = [_spread(each, groups, grouped) for each in links]
        notes += _common_texts(rows.texts, near, spreads[1])
        # Within a group, and outside all groups, a stock phrase still links its rows.
        within = np.where(grouped, groups + 1, 0) * len(rows)
        links = [each + within * (n >= MANY_GROUPS) for each, n in zip(links, spreads, strict=True)]
        links.append(groups)
    ids, about_ids = _by_id(corpus)
    return Bundles(linked(*links, ids), keys, near_copies, (*notes, *about_ids))


def bundles(corpus: Corpus) -> Indices:
    """A number from 0 for each training row: those found when the table was read, if it was."""
    stored = corpus.train.bundles
    return find_bundles(corpus).numbers if stored is None else numbered(stored)


def label_members(corpus: Corpus) -> Mask:
    """Training rows by the labels of every target."""
    return np.column_stack([target_members(corpus, target) for target in corpus.targets])


def target_members(corpus: Corpus, target: Target) -> Mask:
    return np.asarray(target.per_label(corpus.train.labels[:, corpus.targets.columns(target)]) == 1)


def numbered(values: Indices) -> Indices:
    """Equal values get one number, from 0 in order of first appearance."""
    _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[inverse]


def number_cells(cells: Iterable[Hashable]) -> Indices:
    numbers: dict[Hashable, int] = {}
    return np.fromiter((numbers.setdefault(cell, len(numbers)) for cell in cells), np.int64)


def linked(*partitions: Indices) -> Indices:
    """The finest partition that keeps together whatever one of these does."""
    pairs = []
    for values in partitions:
        order = np.argsort(values)
        equal = np.flatnonzero(np.diff(values[order]) == 0)
        pairs.append(order[np.stack([equal, equal + 1])])
    return numbered(_components(len(partitions[0]), *np.concatenate(pairs, axis=1)))


def _components(count: int, sources: Indices, targets: Indices | Links) -> Indices:
    graph = csr_array((np.ones(len(sources), bool), (sources, targets)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def _by_cell(cells: Sequence[str]) -> Indices:
    """An empty cell is like no other."""
    return number_cells(cell.strip() or row for row, cell in enumerate(cells))


def _near_copies(corpus: Corpus, copies: Indices) -> tuple[Indices, int, list[str]]:
    """Each row's set of near-copies, how many texts joined an earlier one, and notes."""
    rows = corpus.train
    firsts = np.unique(copies, return_index=True)[1]
    words = WordSets(plain_texts([rows.texts[row] for row in firsts.tolist()], corpus.cleaning))
    earlier = _earlier_near_copies(words)
    later, _ = slots = np.nonzero(earlier >= 0)
    if not len(later):
        return copies, 0, []
    sets = _components(words.count, later, earlier[slots])
    found, pair = words.count - int(sets.max()) - 1, firsts[[earlier[later[0], 0], later[0]]]
    notes = [
        f"Near-copies of an earlier text: {counted(found, 'training text')}, such as id {rows.ids[pair[1]]} "
        f"of id {rows.ids[pair[0]]}. They share a fold."
    ]

    members = csr_array(label_members(corpus)).astype(np.int32)
    chains = np.flatnonzero(_too_large(sets, copies, members, 1 / DEFAULT_FOLDS)[sets])
    cut = _leaders(words, earlier, chains)
    del words
    leaders = np.unique(sets, return_index=True)[1][sets]
    leaders[chains] = cut
    templates = np.flatnonzero(_too_large(leaders, copies, members, NEARLY_ALL)[leaders])
    leaders[templates] = templates
    if parted := len(np.unique(later[leaders[later] != leaders[earlier[slots]]])):
        notes[0] = (
            f"{notes[0].removesuffix('.')}, except where that would leave the other folds too little of a "
            f"label: {parted:,} are parted from one, which may flatter the score."
        )
    return leaders[copies], found, notes


def _earlier_near_copies(words: WordSets) -> Links:
    """A row for each text, filled up with -1."""
    links, filled = np.full((words.count, LINKS), -1, np.int32), np.zeros(words.count, np.int8)
    for earlier, later in words.candidates():
        new = (filled[later] < LINKS) & (links[later] != earlier[:, None]).all(axis=1)
        earlier, later = earlier[new], later[new]
        near = words.similarity(earlier, later) >= NEAR
        links[later[near], filled[later[near]]] = earlier[near]
        filled[later[near]] += 1
    return links


def _too_large(sets: Indices, copies: Indices, members: csr_array, share: float) -> Mask:
    """The sets of more than a few texts that hold more than `share` of some label's rows."""
    many = np.bincount(sets) > FEW_TEXTS
    rows = np.flatnonzero(many[sets][copies])
    holders = csr_array((np.ones(len(rows), np.int32), (sets[copies[rows]], rows)), (len(many), len(copies)))
    held = (holders @ members).tocoo()
    over = np.zeros_like(many)
    over[held.row[held.data > np.maximum(share * members.sum(axis=0), FEW_TEXTS)[held.col]]] = True
    return over


def _leaders(words: WordSets, earlier: Links, chains: Indices) -> Indices:
    """Cuts chains, whose ends may be quite unlike, into sets that each gather around their first text."""
    leaders = np.arange(words.count)
    for text in chains.tolist():
        for leader in dict.fromkeys(leaders[earlier[text][earlier[text] >= 0]].tolist()):
            # As alike as two near-copies of one text are.
            if words.similarity_of(leader, text) >= NEAR**2:
                leaders[text] = leader
                break
    return leaders[chains]


def _spread(sets: Indices, groups: Indices, grouped: Mask) -> Indices:
    """For each row, the number of groups that its set is found in."""
    pairs = np.unique(sets[grouped] * len(sets) + groups[grouped])
    return np.bincount(pairs // len(sets), minlength=len(sets))[sets]


def _common_texts(texts: Sequence[str], sets: Indices, spread: Indices) -> list[str]:
    firsts = np.unique(sets, return_index=True)[1]
    common = sorted(firsts[spread[firsts] >= MANY_GROUPS].tolist(), key=lambda row: -spread[row])
    listed = first_few(f"{quoted(texts[row], 40)} ({counted(int(spread[row]), 'group')})" for row in common)
    note = f"Too common to link groups: {listed}. Such copies may be in different folds, and held out."
    return [note] if common else []


def _by_id(corpus: Corpus) -> tuple[Indices, list[str]]:
    ids, rows = corpus.train.ids, np.arange(len(corpus.train))
    if len(set(ids)) == len(ids):
        return rows, []
    sets, members = _by_cell(ids), csr_array(label_members(corpus)).astype(np.int32)
    sizes = np.bincount(sets)
    # It is a placeholder, or the column numbers the classes and not the rows.
    stock = (sizes > max(len(ids) / DEFAULT_FOLDS, FEW_TEXTS)) | _too_large(sets, rows, members, NEARLY_ALL)
    firsts = np.unique(sets, return_index=True)[1]
    shared, ignored = ([ids[row] for row in firsts[mask]] for mask in ((sizes > 1) & ~stock, stock))
    notes = []
    if shared:
        notes.append(
            f"Rows with one id share a fold: {counted(len(shared), 'repeated id')} ({first_few(shared)})."
        )
    if ignored:
        notes.append(f"Too common to be an id, and so linking no rows: {first_few(ignored)}.")
    return np.where(stock[sets], len(ids) + rows, sets), notes
