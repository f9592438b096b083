"""TF-IDF and logistic regression: the score that a fine-tuned model has to beat."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from orchestrator.targets import Indices, Matrix, Targets

# Features times classes. The solver holds about 270 bytes for each.
MOST_WEIGHTS = 8_000_000


def tfidf_decisions(
    targets: Targets, texts: Sequence[str], truth: Matrix, new_texts: Sequence[str]
) -> Matrix:
    """Ungated decisions for `new_texts`; NaN in a column that has no labelled row."""
    decisions = np.full((len(new_texts), targets.width), np.nan, dtype=np.float32)
    if not len(new_texts):
        return decisions
    for target in targets.scored:
        columns = targets.columns(target)
        labelled = np.flatnonzero(~np.isnan(truth[:, columns]).all(axis=1))
        if not len(labelled):
            continue
        gold = truth[labelled, columns]
        most = MOST_WEIGHTS // target.width if target.kind == "multiclass" else None
        features, new_features = _features([texts[row] for row in labelled.tolist()], new_texts, most)
        if target.kind == "multiclass":
            classes = _classify(features, gold.argmax(axis=1), new_features)
            decisions[:, columns] = classes[:, None] == np.arange(target.width)
            continue
        for column, values in enumerate(gold.T, start=columns.start):
            known = ~np.isnan(values)
            if known.any():
                decisions[:, column] = _classify(
                    features[known], values[known].astype(np.int64), new_features
                )
    return decisions


def _features(texts: Sequence[str], new_texts: Sequence[str], most: int | None) -> tuple[Any, Any]:
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True, max_features=most)
    try:
        features = vectorizer.fit_transform(texts)
    except ValueError:  # scikit-learn's way of saying that no word occurs in two texts
        return np.empty((len(texts), 0)), np.empty((len(new_texts), 0))
    return features, vectorizer.transform(new_texts)


def _classify(features: Any, classes: Indices, new_features: Any) -> Indices:
    counts = np.bincount(classes)
    if features.shape[1] == 0 or np.count_nonzero(counts) == 1:
        return np.full(new_features.shape[0], counts.argmax())
    model = LogisticRegression(C=3, class_weight="balanced", max_iter=1000)
    return np.asarray(model.fit(features, classes).predict(new_features))
