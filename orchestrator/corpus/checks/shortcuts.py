"""Whether the form of the training texts, and not what they say, predicts their labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from orchestrator.corpus.checks.contrasts import Contrast, Values, strengths
from orchestrator.corpus.checks.form import (
    POSITIONS,
    Family,
    Feature,
    Form,
    Mentions,
    before_and_after,
    sample,
)
from orchestrator.errors import DataWarning, first_few, quoted
from orchestrator.rows import Corpus, Rows
from orchestrator.targets import Indices, Mask, Matrix, Target, Targets

# The least strength of a finding. A mark on 40% of a class and no other row has 0.5, as has 75% against 25%.
STRONG = 0.45
# And those of features which also go with the meaning.
STRONG_IF_LENGTH = 0.65
STRONG_IF_NATURAL = 0.75
# So many words in a row are boilerplate, not a way of speaking.
_BOILERPLATE_WORDS = 4
_MOST_LABEL_CELLS = 20_000_000

_SAME_FORM = "Give all rows the same form, or take every class from the same sources"
_REMEDIES: dict[Family, str] = {
    "name": "Delete the name from the texts, or leave out the column that holds it",
    "affix": "Delete it from the texts",
    "length": "Cut the texts alike, or take every class from the same sources",
    "spacing": "Give all rows the same spacing",
}


@dataclass(frozen=True)
class Shortcut:
    target: Target
    # The labels that the feature tells from the rest, as indices into the target's labels.
    labels: tuple[int, ...]
    feature: Feature
    # Whether cleaning takes it away before a model reads the text.
    hidden: bool
    strength: float
    contrast: Contrast
    example: str

    @property
    def named_labels(self) -> str:
        return first_few((quoted(self.target.labels[label], 40) for label in self.labels), 3)

    def measured_on(self, targets: Targets, rows: Rows, cleaning: Sequence[str]) -> Contrast:
        before, after = before_and_after(rows.texts, cleaning)
        texts = before if self.hidden else after
        return Contrast.of(self.feature.mask(texts), *_sides(_block(targets, self.target, rows), self.labels))


def shortcut_warnings(corpus: Corpus) -> list[DataWarning]:
    """At most two: one for what models can see, and one for what cleaning takes away."""
    found = find_shortcuts(corpus.targets, corpus.train, corpus.cleaning)
    groups = ([each for each in found if each.hidden == hidden] for hidden in (False, True))
    return [DataWarning("shortcut", _message(group)) for group in groups if group]


def find_shortcuts(targets: Targets, train: Rows, cleaning: Sequence[str]) -> list[Shortcut]:
    """The strongest first."""
    rows = sample(train, _rare_first(targets, train.labels))
    if not rows:
        return []
    form = Form.of(rows.texts, cleaning)
    features, masks, hidden = form.readings()
    natural = np.array([feature.natural for feature in features])
    least = np.array([_least_strength(feature) for feature in features])
    log_tries = float(np.log((len(features) + len(POSITIONS)) * targets.width))
    found = []
    for target in targets:
        block = _block(targets, target, rows)
        candidates = [
            (features[index], masks[index], bool(hidden[index]), labels, strength)
            for index, (labels, strength) in enumerate(_best_labels(target, block, masks, natural, log_tries))
            if strength >= least[index]
        ]
        candidates += [
            (feature, mask, False, (label,), strength)
            for feature, mask, label, strength in _pasted_names(target, block, form.cleaned, log_tries)
        ]
        for feature, has, unseen, labels, strength in candidates:
            inside, outside = _sides(block, labels)
            contrast = Contrast.of(has, inside, outside)
            row = int(np.argmax(has & (inside if contrast.gap > 0 else outside)))
            marked = inside & (has == (contrast.gap > 0))
            example = f"id {rows.ids[row]}: {feature.excerpt((form.texts if unseen else form.cleaned)[row])}"
            found.append((Shortcut(target, labels, feature, unseen, strength, contrast, example), marked))
    return _distinct(found)


def _least_strength(feature: Feature) -> float:
    if feature.family == "length" and feature.natural:
        return STRONG_IF_LENGTH
    boilerplate = feature.family == "affix" and len(feature.phrase.split()) - 2 >= _BOILERPLATE_WORDS
    return STRONG_IF_NATURAL if feature.natural and not boilerplate else STRONG


def _rare_first(targets: Targets, labels: Matrix) -> Indices:
    """The labelled rows in a random order whose start has about as many of each label."""
    generator = np.random.default_rng(0)
    rows = generator.permutation(len(labels))[: _MOST_LABEL_CELLS // targets.width]
    some = labels[rows]
    rarest = np.full(len(rows), len(rows))
    for target in targets:
        row, label = np.nonzero(target.per_label(some[:, targets.columns(target)]) == 1)
        np.minimum.at(rarest, row, np.bincount(label)[label])
    order = np.argsort(generator.random(len(rows)) * rarest)
    return rows[order[np.asarray(~np.isnan(some).all(axis=1))[order]]]


def _block(targets: Targets, target: Target, rows: Rows) -> Matrix:
    """A column for each label, NaN where the target does not apply."""
    block = target.per_label(rows.labels[:, targets.columns(target)])
    if target.kind != "multilabel":
        return block
    return np.where(targets.allowed(target, rows.labels)[:, None], block, np.float32(np.nan))


def _sides(block: Matrix, labels: Sequence[int]) -> tuple[Mask, Mask]:
    chosen = block[:, labels]
    return np.asarray((chosen == 1).any(axis=1)), np.asarray((chosen == 0).all(axis=1))


def _best_labels(
    target: Target, block: Matrix, masks: Mask, natural: Mask, log_tries: float
) -> Iterator[tuple[tuple[int, ...], float]]:
    """For each feature, the label or the set of classes that it marks best, and its strength there."""
    has = masks.astype(np.float32)
    hits, other_hits = ((has @ (block == side).astype(np.float32)).astype(float) for side in (1, 0))
    rows, other_rows = ((block == side).sum(axis=0).astype(float) for side in (1, 0))
    alone = strengths(hits, rows, other_hits, other_rows, log_tries, ~natural[:, None])
    order = np.argsort(-hits / np.maximum(rows, 1), axis=1, kind="stable")
    together = np.zeros((len(masks), 1))
    if target.kind == "multiclass" and target.width > 3:
        # Several classes may come from one source: cut the classes, ordered by their share, in two.
        top_hits, top_rows = (
            np.take_along_axis(hits, order, axis=1).cumsum(axis=1),
            rows[order].cumsum(axis=1),
        )
        sizes = np.arange(1, target.width + 1)
        log_sets = np.log(sizes[::-1] / sizes).cumsum()
        rest = top_hits[:, -1:] - top_hits, top_rows[:, -1:] - top_rows
        together = strengths(top_hits, top_rows, *rest, log_tries + log_sets.clip(0), ~natural[:, None])
    for ranked, single, cut in zip(order, alone, together, strict=True):
        if cut.max() > single.max():
            sides = np.split(ranked, [cut.argmax() + 1])
            yield tuple(min((side[rows[side] > 0].tolist() for side in sides), key=len)), float(cut.max())
        else:
            yield (int(ranked[0] if target.kind == "binary" else single.argmax()),), float(single.max())


def _pasted_names(
    target: Target, block: Matrix, texts: list[str], log_tries: float
) -> Iterator[tuple[Feature, Mask, int, float]]:
    """A topic's name is at home in its texts. It counts as a tag, in one fixed place, or if few lack it."""
    mentions = Mentions(target)
    masks = mentions.masks(texts)
    inside, outside = block.T == 1, block.T == 0
    hits: Values = (masks & inside).sum(axis=2)
    rows, other_hits, other_rows = inside.sum(axis=1), (masks & outside).sum(axis=2), outside.sum(axis=1)
    strength = strengths(hits, rows, other_hits, other_rows, log_tries)
    strength[(strength < STRONG) | (hits * other_rows < other_hits * rows)] = 0
    tag, start, end, anywhere = range(len(POSITIONS))
    widespread = len(rows) * (0.5 if target.kind == "multilabel" else 0.25)
    for edge in (start, end):
        strength[edge, hits[edge] < 0.9 * hits[anywhere]] = 0
        # Half the rows of one intent among many, `how much`, start with its name.
        if np.count_nonzero(strength[edge]) < widespread:
            strength[edge, strength[edge] < STRONG_IF_NATURAL] = 0
    strength[anywhere, (hits[anywhere] < 0.9 * rows) | (strength[anywhere] < STRONG_IF_NATURAL)] = 0
    if np.count_nonzero(strength[anywhere]) < widespread:
        strength[anywhere] = 0
    for label in np.flatnonzero(strength.any(axis=0)).tolist():
        position = next(each for each in (tag, start, end, anywhere) if strength[each, label])
        yield (
            mentions.feature(POSITIONS[position], label),
            masks[position, label],
            label,
            float(strength[position, label]),
        )


def _distinct(found: list[tuple[Shortcut, Mask]]) -> list[Shortcut]:
    """Takes each with the rows that it marks, and leaves out those that only say another again."""
    families = get_args(Family)
    # Where strengths are close, the family that is listed first is the more telling.
    found.sort(key=lambda pair: 0.03 * families.index(pair[0].feature.family) - pair[0].strength)
    kept: list[tuple[Shortcut, Mask]] = []
    for shortcut, marked in found[:100]:
        if not any(
            _may_follow(shortcut, other) and (marked & rows).sum() >= 0.8 * marked.sum()
            for other, rows in kept
        ):
            kept.append((shortcut, marked))
    return [shortcut for shortcut, _ in kept]


def _may_follow(shortcut: Shortcut, other: Shortcut) -> bool:
    """A prefix brings a first letter and more length with it, whereas markup and case are two findings."""
    family, cause = shortcut.feature.family, other.feature.family
    pasted = cause in ("name", "affix")
    return shortcut.hidden == other.hidden and (family == cause or shortcut.feature.natural or pasted)


def _message(shortcuts: list[Shortcut]) -> str:
    first, *others = shortcuts
    message = (
        f"Form alone predicts {first.target.name} (strength {first.strength:.2f} of 1): "
        f"{first.feature.phrase}, in {first.contrast.worded(f'{first.named_labels} row', 'other')} "
        f"({first.example})."
    )
    if others:
        message += f" Also {first_few(_grouped(others, first.target), 3)}."
    if first.hidden:
        return (
            f"{message} Models do not see this, since the texts are cleaned first. Keep that cleaning, and "
            "check whether these rows come from another source and differ in other ways too."
        )
    return (
        f"{message} A model can learn this in place of the meaning, and its score then flatters. "
        f"{_REMEDIES.get(first.feature.family, _SAME_FORM)}, unless new texts will differ in the same way."
    )


def _grouped(shortcuts: list[Shortcut], named: Target) -> Iterator[str]:
    for phrase in dict.fromkeys(each.feature.phrase for each in shortcuts):
        alike = [each for each in shortcuts if each.feature.phrase == phrase]
        labels = (each.named_labels + f" of {each.target.name}" * (each.target != named) for each in alike)
        yield f"{phrase} ({first_few(labels, 3)}; {alike[0].strength:.2f})"
