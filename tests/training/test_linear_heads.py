import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from orchestrator.models.linear import unit_vectors
from orchestrator.training import linear_heads
from orchestrator.training.linear_heads import Block, _Features, _Ridge, fit_head
from tests.voting.examples import BINARY, CHAIN, CLASSES, FAMILY, LABELS, NAN, random_labels

WIDTH = 24


def noise(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def ngrams_of(rng, rows, columns=30):
    return sparse.csr_matrix(unit_vectors(rng.random((rows, columns)) < 0.2))


def clusters(rng, centres, classes, spread):
    return unit_vectors(centres[classes] + spread * noise(rng, len(classes), WIDTH))


def head(targets, vectors, names, labels, ngrams=None):
    return fit_head(targets, [Block(vectors, names, 1)], ngrams, labels.astype(np.float32), lambda _: None)


def test_the_leave_one_out_errors_are_those_of_leaving_each_row_out():
    rng = np.random.default_rng(0)
    features, labels = _Features(noise(rng, 20, 6), ngrams_of(rng, 20)), noise(rng, 20, 2)
    _, errors = _Ridge(np.add(*features.kernels())).solve(labels, 0.5)
    rows = np.hstack([features.dense, features.ngrams.toarray(), np.ones((20, 1))])
    for row in range(20):
        others, theirs = np.delete(rows, row, axis=0), np.delete(labels, row, axis=0)
        weights = np.linalg.solve(others.T @ others + 0.5 * np.eye(rows.shape[1]), others.T @ theirs)
        np.testing.assert_allclose(errors[row], labels[row] - rows[row] @ weights, atol=1e-3)


@pytest.mark.parametrize("tfidf", [False, True])
@pytest.mark.parametrize(("targets", "few"), [(CLASSES, True), (CLASSES, False), (BINARY, False)])
def test_the_logistic_head_is_scikit_learns(monkeypatch, targets, few, tfidf):
    monkeypatch.setattr(linear_heads, "PENALTIES", np.float32([2]))
    monkeypatch.setattr(linear_heads, "TFIDF_WEIGHTS", (0.5,))
    monkeypatch.setattr(linear_heads, "MOST_RIDGE_ROWS", 200 if few else 50)
    monkeypatch.setattr(linear_heads, "PROBED_ROWS", 50)
    rng, count = np.random.default_rng(0), max(2, targets.width)
    classes = rng.permutation(np.arange(150) % 5 % 4 % count)
    vectors, ngrams = (
        clusters(rng, noise(rng, count, WIDTH), classes, 2),
        ngrams_of(rng, 150) if tfidf else None,
    )
    # Names that are all the same add nothing.
    names, labels = np.zeros((count, WIDTH), np.float32), np.eye(count)[classes][:, -targets.width :]
    found = head(targets, vectors, names, labels, ngrams).probabilities(targets, ngrams, vectors)

    centred, share = vectors - vectors.mean(axis=0), 0.5 * tfidf
    rows = centred / np.square(centred).sum(axis=1).mean() ** 0.5
    rows = (np.hstack([rows, share**0.5 * ngrams.toarray()]) if tfidf else rows) / (1 + share) ** 0.5
    sizes = np.bincount(classes)
    weights = ((sizes[0] if targets == BINARY else sizes.mean()) / sizes) ** 0.5
    model = LogisticRegression(C=linear_heads.LOGISTIC_C * targets.width**0.5 / 2, tol=1e-6, max_iter=1000)
    wanted = model.fit(rows, classes, weights[classes]).predict_proba(rows)[:, -targets.width :]
    np.testing.assert_allclose(found, wanted, atol=0.02)


@pytest.mark.parametrize("targets", [CLASSES, LABELS])
def test_helpful_names_raise_a_few_shot_score_and_misleading_ones_get_no_weight(targets):
    rng = np.random.default_rng(0)
    centres, taught, asked = noise(rng, 3, WIDTH), np.arange(12) % 3, np.arange(600) % 3
    vectors, new = (clusters(rng, centres, classes, 2.5) for classes in (taught, asked))
    helpful, misleading, blank = (
        head(targets, vectors, unit_vectors(names), np.eye(3)[taught]).probabilities(targets, None, new)
        for names in (centres, -centres, 0 * centres)
    )
    assert (helpful.argmax(axis=1) == asked).mean() > (blank.argmax(axis=1) == asked).mean() + 0.03
    np.testing.assert_allclose(misleading, blank, atol=1e-6)


def test_tfidf_weighs_most_where_it_alone_tells_the_classes_apart():
    rng, classes = np.random.default_rng(0), np.arange(120) % 3
    labels, telling = np.eye(3, dtype=np.float32)[classes], clusters(rng, noise(rng, 3, WIDTH), classes, 1)
    idle = unit_vectors(noise(rng, 120, WIDTH))
    pairs = (telling, idle), (idle, telling)
    assert [linear_heads._tfidf_share(_Features(a, sparse.csr_matrix(b)), labels) for a, b in pairs] == [
        0.2,
        0.8,
    ]


def without_a_class(vectors, labels):
    return vectors[labels[:, -1] == 0], labels[labels[:, -1] == 0]


def with_missing_cells(vectors, labels):
    labels[::3], labels[1::4, 0] = NAN, NAN
    return vectors, labels


DEGENERATE = {
    "a class with no row": without_a_class,
    "one row": lambda vectors, labels: (vectors[:1], labels[:1]),
    "two rows": lambda vectors, labels: (vectors[:2], labels[:2]),
    "one label": lambda vectors, labels: (vectors, labels[[0] * len(labels)]),
    "identical texts": lambda vectors, labels: (vectors[[0] * len(labels)], labels),
    "empty texts": lambda vectors, labels: (0 * vectors, labels),
    "missing cells": with_missing_cells,
    "soft labels": lambda vectors, labels: (vectors, 0.7 * labels + 0.1),
    "a child with no row": lambda vectors, labels: (
        vectors,
        np.where(np.arange(labels.shape[1]), NAN, labels),
    ),
}


@pytest.mark.parametrize("case", DEGENERATE)
@pytest.mark.parametrize("few", [True, False])
def test_degenerate_rows_give_finite_probabilities(monkeypatch, case, few):
    monkeypatch.setattr(linear_heads, "MOST_RIDGE_ROWS", 30 if few else 1)
    monkeypatch.setattr(linear_heads, "PROBED_ROWS", 10)
    rng = np.random.default_rng(0)
    for targets, columns in ((CHAIN, 30), (FAMILY, 0)):
        vectors, labels = DEGENERATE[case](
            unit_vectors(noise(rng, 30, WIDTH)), random_labels(targets, rng, 30)
        )
        names = unit_vectors(noise(rng, sum(len(each.labels) for each in targets), WIDTH))
        model = head(targets, vectors, names, labels, ngrams_of(rng, len(labels), columns))
        found = model.probabilities(targets, ngrams_of(rng, 5, columns), unit_vectors(noise(rng, 5, WIDTH)))
        assert found.shape == (5, targets.width) and ((found >= 0) & (found <= 1)).all()
