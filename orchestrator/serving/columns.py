"""A vote as a table of labels and vote shares."""

from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd

from orchestrator.targets import Targets
from orchestrator.voting.hierarchy import excluded_rows
from orchestrator.voting.votes import Vote, gate

SHARE_DIGITS = 4


def as_frame(targets: Targets, vote: Vote, ungated: bool) -> pd.DataFrame:
    """The labels, then the shares. Where a parent's vote excludes a target, its shares are missing."""
    decisions = vote.decisions if ungated else gate(targets, vote.decisions)
    bare_names = Counter(target.name for target in targets.scored if target.kind != "multilabel")
    bare_names.update(label for each in targets.scored if each.kind == "multilabel" for label in each.labels)
    labels: dict[str, pd.Series] = {}
    shares: list[tuple[str, np.ndarray]] = []
    for target in targets.scored:
        chosen = target.per_label(decisions[:, targets.columns(target)])
        ayes = target.per_label(vote.shares[:, targets.columns(target)]).astype(float).round(SHARE_DIGITS)
        if not ungated:
            ayes[excluded_rows(targets, target, vote.decisions)] = np.nan
        if target.kind == "multilabel":
            for label, flags, share in zip(target.labels, chosen.T, ayes.T, strict=True):
                name = label if bare_names[label] == 1 else unused(f"{target.name}.{label}", bare_names)
                labels[name] = pd.Series(flags).astype("Int64")
                shares.append((f"{name}_share", share))
        else:
            named = pd.Series(np.array(target.labels)[chosen.argmax(axis=1)], dtype="str")
            labels[target.name] = named.mask(np.isnan(chosen[:, 0]))
            shares += zip((f"{target.name}_share_{label}" for label in target.labels), ayes.T, strict=True)
    for name, share in shares:
        labels[unused(name, labels)] = pd.Series(share)
    return pd.DataFrame(labels)


def unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name
