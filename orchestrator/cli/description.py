"""What `describe` prints, as JSON or as tables."""

from dataclasses import asdict
from typing import Any

from orchestrator.cli.output import Output
from orchestrator.corpus.checks.shortcuts import shortcut_warnings
from orchestrator.corpus.copies import is_empty
from orchestrator.corpus.folds import assign_folds, fold_warnings
from orchestrator.corpus.profile import QUANTILES, label_counts, lengths, overlaps, target_lines
from orchestrator.errors import UserError
from orchestrator.rows import Corpus, Rows


def description(read: Corpus, corpus: Corpus, folds: int) -> dict[str, Any]:
    """`read` is `corpus` before the automatic hold-out, and is what the figures on training rows are of."""

    def counts(rows: Rows) -> dict[str, Any]:
        return {"rows": len(rows), "targets": label_counts(corpus.targets, rows)}

    try:
        problems, about_folds = [], fold_warnings(corpus, assign_folds(corpus, folds, 0))
    except UserError as error:
        problems, about_folds = [str(error)], []
    return {
        "task": corpus.name,
        **counts(read.train),
        "heldout": {split: counts(rows) for split, rows in corpus.heldout.items()},
        "weak": counts(corpus.extra) if corpus.extra else None,
        "holdout_rows": len(read.train) - len(corpus.train),
        "text_columns": corpus.text_columns,
        "settings": {target.pop("name"): target for target in corpus.targets.to_json()},
        "empty_texts": sum(map(is_empty, read.train.texts)),
        **asdict(read.copies),
        "groups": None if read.groups is None else len(set(read.groups) - {""}),
        "lengths": lengths(read.train),
        "overlap": {split: asdict(overlap) for split, overlap in overlaps(corpus).items()},
        "notes": [*corpus.notes, *about_folds],
        "warnings": [asdict(warning) for warning in shortcut_warnings(corpus)],
        "problems": problems,
    }


def show(output: Output, corpus: Corpus, facts: dict[str, Any]) -> None:
    others = [*[("extra", facts["weak"])] * bool(facts["weak"]), *facts["heldout"].items()]
    if held := facts["holdout_rows"]:
        parts = [("all", facts), *others]
        output.say(f"{corpus.name}: {facts['rows']:,} rows: {len(corpus.train):,} train, {held:,} test")
    else:
        parts = [("train", facts), *others]
        output.say(f"{corpus.name}: " + ", ".join(f"{part['rows']:,} {name} rows" for name, part in parts))
    for target, line in zip(corpus.targets, target_lines(corpus.targets), strict=True):
        first, *rest = (part["targets"][target.name] for _, part in parts)
        whole = facts["rows"] if target.kind == "multilabel" else max(sum(first.values()), 1)
        output.table(
            line,
            ("Label", parts[0][0], "share", *(name for name, _ in others)),
            (
                (label, f"{count:,}", f"{count / whole:.1%}", *(f"{part[label]:,}" for part in rest))
                for label, count in first.items()
            ),
        )
    output.table(
        f"Length of {' + '.join(corpus.text_columns)}",
        ("In", *QUANTILES),
        ((unit, *(f"{size:,}" for size in sizes.values())) for unit, sizes in facts["lengths"].items()),
    )
    output.table("Checks", ("", "Count"), ((name, f"{count:,}") for name, count in _checks(facts)))
    if facts["notes"]:
        output.say("", *facts["notes"])
    for warning in facts["warnings"]:
        output.say("", f"Warning: {warning['message']}")


def _checks(facts: dict[str, Any]) -> list[tuple[str, int]]:
    checks = [
        ("Empty texts", facts["empty_texts"]),
        ("Duplicates of an earlier text", facts["duplicates"]),
        ("Near-copies of an earlier text", facts["near_copies"]),
        ("Texts with conflicting labels", facts["conflicts"]),
        ("Groups", facts["groups"]),
    ]
    for split, overlap in facts["overlap"].items():
        checks.append((f"Overlap: {split} rows with a training text", overlap["texts"]))
        checks.append((f"Overlap: {split} rows in a training group", overlap["groups"]))
    return [(name, count) for name, count in checks if count is not None]
