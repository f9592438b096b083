"""Which unlabelled rows are most worth labelling: uncertain ones that are unlike each other."""

from collections.abc import Sequence

import numpy as np
from sklearn.preprocessing import normalize

from orchestrator.metrics import Floats
from orchestrator.models.tfidf import Vocabulary
from orchestrator.targets import Indices, Targets

# So many of the most uncertain rows compete for each place.
RIVALS = 5
MOST_FEATURES = 100_000
# In the likeness of two rows: the part of their probabilities. The rest is their n-grams'.
SAME_DOUBT = 0.5


def uncertainty(targets: Targets, probabilities: Floats) -> Floats:
    """Up to 1 for each target, where its two likeliest answers are level. A child's counts as it applies."""
    total = np.zeros(len(probabilities))
    for target in targets.scored:
        own = probabilities[:, targets.label_span(target)]
        if target.kind == "multilabel":
            total += 1 - np.abs(2 * own - 1).min(axis=1)
        else:
            second, best = np.partition(own, -2, axis=1)[:, -2:].T
            total += own.sum(axis=1) - (best - second)
    return total


def worth_labelling(targets: Targets, texts: Sequence[str], probabilities: Floats, count: int) -> Indices:
    """The best first. Each pick makes the rows that are like it less worth picking."""
    doubt = uncertainty(targets, probabilities)
    rivals = np.argsort(-doubt, kind="stable")[: RIVALS * count]
    if not len(rivals):
        return rivals
    _, ngrams = Vocabulary.fit([texts[row] for row in rivals], MOST_FEATURES)
    by_feature, roots = ngrams.T.tocsr(), np.sqrt(probabilities[rivals])
    # Less what all rivals share, as they all do the same doubt in a binary target.
    directions = normalize(roots - roots.mean(axis=0)) * (targets.width > 1)
    nearest, worth, picked = np.zeros(len(rivals)), doubt[rivals] + 1e-9, []
    for _ in range(min(count, len(rivals))):
        picked.append(best := int((worth * (1 - nearest)).argmax()))
        likeness = (1 - SAME_DOUBT) * (ngrams[best] @ by_feature).toarray()[0]
        nearest = np.maximum(nearest, likeness + SAME_DOUBT * (directions @ directions[best])).clip(max=0.999)
        worth[best] = -1
    return rivals[picked]
