"""Whether a held-out score agrees with the estimate, and how its rows differ. It chooses nothing."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence

import numpy as np

from orchestrator.corpus.checks.contrasts import Contrast, g_statistic, strengths
from orchestrator.corpus.checks.form import WORD, Feature, Form, matching, sample
from orchestrator.corpus.checks.shortcuts import find_shortcuts
from orchestrator.errors import DataWarning, counted, first_few
from orchestrator.metrics import METRICS
from orchestrator.rows import Rows, TrainingTable
from orchestrator.serving.label_shift import LabelCounter
from orchestrator.targets import Indices, Mask, Matrix, Targets
from orchestrator.voting.intervals import draws_of_size, interval, paired_draws
from orchestrator.voting.metrics import Outcomes, outcomes, score_scale, score_targets

# The least strength of a feature that is named.
NOTICEABLE = 0.2
_MOST_WORDS = 2000

# A score is far from the estimate beyond this many standard errors of their difference, and this gap.
STANDARD_ERRORS = 3
SMALLEST_GAP = 0.05
# What a vote of all the folds' models normally gains on the estimate, in which one fold's models vote.
VOTE_GAIN = 0.03

_RESAMPLES = 400
_MOST_ROWS = 50_000
_MOST_CELLS = 10_000_000


def shift_warnings(
    targets: Targets,
    split: str,
    train: Rows,
    heldout: Rows,
    cleaning: Sequence[str],
    out_of_fold: tuple[Matrix, Matrix],
    decisions: Matrix,
    tfidf_decisions: Matrix,
    seed: int,
) -> list[DataWarning]:
    """At most one of each kind, `shift` first. `out_of_fold` is the truth and the cross-fitted decisions."""
    generator = np.random.default_rng(seed)
    far = list(_far_scores(targets, out_of_fold, (heldout.labels, decisions), generator))
    behind = list(_behind_tfidf(targets, heldout.labels, decisions, tfidf_decisions, seed))
    if not far and not behind:
        return []
    unlike = _differences(targets, train, heldout, cleaning, generator)
    warnings = []
    if far:
        advice = (
            f"Check that {split} was labelled as the training rows were. If new texts will be like it, go by "
            "its score, not by the estimate, and train on rows like them."
            if any(below for _, below in far)
            else f"Trust the score only if {split} is like new texts, and repeats no training rows."
        )
        message = f"On {split}, {_listed([clause for clause, _ in far])}. {unlike} {advice}"
        warnings.append(DataWarning("shift", message))
    if behind:
        message = f"On {split}, the ensemble is below TF-IDF: {_listed(behind)}."
        warnings.append(DataWarning("below_tfidf", message if far else f"{message} {unlike}"))
    return warnings


def _far_scores(
    targets: Targets,
    trained: tuple[Matrix, Matrix],
    held: tuple[Matrix, Matrix],
    generator: np.random.Generator,
) -> Iterator[tuple[str, bool]]:
    """A clause for each, and whether it is below."""

    def sampled(truth: Matrix, decisions: Matrix) -> dict[str, Outcomes]:
        rows = _some(truth, generator)
        return {each.target.name: each for each in outcomes(targets, truth[rows], decisions[rows])}

    scores = score_targets(targets, *held)
    narrowed = [each for each in targets if each.kind == "multilabel" and each.name in scores]
    narrowed = [each for each in narrowed if each.metric == "macro_f1" and scores[each.name].left_out]
    if narrowed:
        # The labels that a split lacks are rare and score low, so its mean is compared without them.
        trained = trained[0].copy(), trained[1]
        for target in narrowed:
            absent = np.isin(target.labels, scores[target.name].left_out)
            trained[0][:, targets.columns(target)][:, absent] = np.nan
    estimates = score_targets(targets, *trained)
    before, after = sampled(*trained), sampled(*held)
    for name in (name for name in after if name in before):
        estimate, score = estimates[name].score, scores[name].score
        scale = score_scale(targets, held[0], targets[name])
        gap, gain = SMALLEST_GAP * scale, VOTE_GAIN * scale
        if -gap <= score - estimate <= gap + gain:
            continue
        validated, rows = (int(each[name].scored_rows.sum()) for each in (before, after))
        # What splits of this size score when they are like the training rows. Small ones score lower on
        # average where classes are many, and a perfect estimate has no spread of its own.
        alike = draws_of_size(before[name], rows, generator, _RESAMPLES)
        variance = max(alike.var(), draws_of_size(after[name], rows, generator, _RESAMPLES).var())
        margin = max(gap, STANDARD_ERRORS * np.sqrt(variance + alike.var() * rows / validated))
        low, high = min(estimate, alike.mean()) - margin, max(estimate, alike.mean()) + margin + gain
        if not low <= score <= high:
            if (metric := targets[name].metric) in METRICS:
                low, high = max(low, -1 if metric == "mcc" else 0), min(high, 1)
            clause = (
                f"{name} scores {score:.3f}, far {'below' if score < low else 'above'} the estimate of "
                f"{estimate:.3f}{' on the same labels' * (targets[name] in narrowed)} "
                f"(expected: {low:.3f} to {high:.3f})"
            )
            yield clause, bool(score < low)


def _some(labels: Matrix, generator: np.random.Generator) -> Indices:
    return np.sort(generator.permutation(len(labels))[: min(_MOST_ROWS, _MOST_CELLS // labels.shape[1])])


def _behind_tfidf(targets: Targets, truth: Matrix, ours: Matrix, theirs: Matrix, seed: int) -> Iterator[str]:
    scores, baseline = score_targets(targets, truth, ours), score_targets(targets, truth, theirs)
    behind = [
        name
        for name in scores
        if name in baseline and round(scores[name].score, 3) < round(baseline[name].score, 3)
    ]
    if not behind:
        return
    rows = _some(truth, np.random.default_rng(seed))
    draws = paired_draws(targets, truth[rows], {"ours": ours[rows], "theirs": theirs[rows]}, seed)
    for name in behind:
        score, rival = scores[name].score, baseline[name].score
        clause = f"{name} scores {score:.3f} against {rival:.3f}"
        if name in draws["ours"] and name in draws["theirs"]:
            gaps = draws["ours"][name] - draws["theirs"][name]
            if len(rows) < len(truth):
                gaps = score - rival + (gaps - gaps.mean()) * np.sqrt(len(rows) / len(truth))
            clause += f", a gap {'beyond' if interval(gaps)[1] < 0 else 'within'} sampling error"
        yield clause


def _differences(
    targets: Targets, train: Rows, heldout: Rows, cleaning: Sequence[str], generator: np.random.Generator
) -> str:
    """A sentence."""
    trained, held = (sample(rows, generator.permutation(len(rows)), 0.5) for rows in (train, heldout))
    form = Form.of((*trained.texts, *held.texts), cleaning)
    is_held = np.arange(len(form.texts)) >= len(trained)
    words = [set(WORD.findall(text.lower())) for text in form.cleaned]
    lost = dict(_lost_shortcuts(targets, train, held, cleaning))
    found = [
        *lost.values(),
        *_copies(train, held),
        *_form(form, is_held, lost),
        *_words(form.cleaned, words, is_held),
        *_new_words(words, is_held),
        *_label_shares(targets, train, heldout),
    ]
    if not found:
        return (
            "Nothing was found to tell the held-out texts from the training texts, in form, words or the "
            "labels' shares."
        )
    return "What tells the held-out rows from the training rows: " + "; ".join(found) + "."


def _lost_shortcuts(
    targets: Targets, train: Rows, held: Rows, cleaning: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """A feature may be as common in both, and go with the label in the training rows alone."""
    shortcuts = sorted(find_shortcuts(targets, train, cleaning), key=lambda each: each.hidden)
    for shortcut in shortcuts[:2]:
        there = shortcut.measured_on(targets, held, cleaning)
        if _has_faded(shortcut.contrast, there):
            nouns = f"{shortcut.named_labels} row", "other"
            clause = (
                f"{shortcut.feature.phrase}, tied to the label in training: in "
                f"{shortcut.contrast.worded(*nouns)} there, but in {there.worded(*nouns)} held out "
                f"(strength {shortcut.strength:.2f}; {_seen(shortcut.hidden)}; {shortcut.example})"
            )
            yield shortcut.feature.phrase, clause


def _has_faded(before: Contrast, after: Contrast) -> bool:
    """To under half, and beyond sampling error: the bound is chi-squared's at 1%, for the two shares."""
    evidence = g_statistic(before.hits, before.rows, after.hits, after.rows) + g_statistic(
        before.other_hits, before.other_rows, after.other_hits, after.other_rows
    )
    return bool(after.rows and after.other_rows and after.gap / before.gap < 0.5 and evidence > 9.21)


def _seen(hidden: bool) -> str:
    return "models do not see this" if hidden else "models see this"


def _copies(train: Rows, held: Rows) -> Iterator[str]:
    copies = {text for text in held.texts if text.strip()}.intersection(train.texts)
    if len(copies) >= len(held) / 10:
        yield f"{len(copies) / len(held):.0%} of the held-out texts are training texts too"


def _form(form: Form, is_held: Mask, named: Container[str]) -> Iterator[str]:
    features, masks, hidden = form.readings()
    families: set[str] = set()
    for index, strength in _telling(masks, is_held, 10):
        feature, texts = features[index], form.texts if hidden[index] else form.cleaned
        if len(families) < 2 and feature.family not in families and feature.phrase not in named:
            families.add(feature.family)
            remarks = f"strength {strength:.2f}", _seen(hidden[index])
            yield _described(feature, masks[index], is_held, texts, *remarks)


def _telling(masks: Mask, is_held: Mask, limit: int) -> list[tuple[int, float]]:
    """The features that best tell the two sides apart, with their strengths, and no two for the same rows."""
    held, trained = masks[:, is_held].sum(axis=1), masks[:, ~is_held].sum(axis=1)
    strength = strengths(held, is_held.sum(), trained, (~is_held).sum(), float(np.log(max(len(masks), 1))))
    kept: list[int] = []
    for index in np.argsort(-strength.round(1), kind="stable").tolist():
        wanted = strength[index] >= NOTICEABLE and len(kept) < limit
        if wanted and all(abs(np.corrcoef(masks[index], masks[other])[0, 1]) < 0.6 for other in kept):
            kept.append(index)
    return [(index, float(strength[index])) for index in kept]


def _described(feature: Feature, has: Mask, is_held: Mask, texts: list[str], *remarks: str) -> str:
    contrast = Contrast.of(has, is_held, ~is_held)
    example = feature.excerpt(texts[int(np.argmax(has & (is_held == (contrast.gap > 0))))], 50)
    shares = contrast.worded("held-out text", "training text")
    return f"{feature.phrase}, in {shares} ({'; '.join(remarks)}; {example})"


def _words(texts: list[str], sets: list[set[str]], is_held: Mask) -> Iterator[str]:
    counts = Counter(word for words in sets for word in sorted(words))
    common = {word: index for index, (word, _) in enumerate(counts.most_common(_MOST_WORDS))}
    masks = np.zeros((len(common), len(texts)), dtype=bool)
    for row, words in enumerate(sets):
        masks[[common[word] for word in words & common.keys()], row] = True
    if telling := _telling(masks, is_held, 4):
        (first, strength), *others = telling
        names = list(common)
        feature = matching("word", f"the word {names[first]!r}", rf"(?i)\b{names[first]}\b")
        yield _described(feature, masks[first], is_held, texts, f"strength {strength:.2f}")
        if others:
            held, trained = masks[:, is_held].mean(axis=1), masks[:, ~is_held].mean(axis=1)
            yield "likewise " + ", ".join(
                f"{names[index]!r} ({held[index]:.0%} against {trained[index]:.0%})" for index, _ in others
            )


def _new_words(sets: list[set[str]], is_held: Mask) -> Iterator[str]:
    """Another subject or language may show in no one word. A training text is compared with the others."""
    known = Counter(word for words, held in zip(sets, is_held, strict=True) if not held for word in words)
    new = np.array(
        [
            sum(known[word] <= (0 if held else 1) for word in words) / max(len(words), 1)
            for words, held in zip(sets, is_held.tolist(), strict=True)
        ]
    )
    for _, strength in _telling(new > np.quantile(new, [[0.25], [0.5], [0.75], [0.9]]), is_held, 1):
        yield (
            f"rare or new words, which are {new[is_held].mean():.0%} of a held-out text against "
            f"{new[~is_held].mean():.0%} of a training text (strength {strength:.2f})"
        )


def _label_shares(targets: Targets, train: Rows, heldout: Rows) -> Iterator[str]:
    counter = LabelCounter(targets, TrainingTable().with_labels(train.labels))
    counter.add(heldout.labels)
    # Less than `predict` asks for: these labels are given, and a score follows a rare class's share closely.
    moved = [(target, moves) for target in targets.scored if (moves := counter.moves(target, 0.2))]
    for target, moves in moved[:2]:
        yield f"the shares of {target.name} ({first_few(map(str, moves), 3)} in training)"


def _listed(clauses: list[str], limit: int = 3) -> str:
    more = [f"and {counted(len(clauses) - limit, 'more target')}"] if len(clauses) > limit else []
    return "; ".join([*clauses[:limit], *more])
