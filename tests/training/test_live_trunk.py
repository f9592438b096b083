from dataclasses import replace

import numpy as np

from orchestrator.models.bert import Bert
from orchestrator.training.trunk import KeptVectors
from tests.training.folds import assert_alike, assert_identical, trained


def test_layers_learn_the_same_with_no_cached_trunk(new_fold):
    # Dropout is on, so one random number drawn by the trunk would show.
    cached, live = trained(new_fold()), trained(replace(new_fold(), trunk=None))
    assert_alike(live, cached, 1e-4)
    assert live.weights.keys() == cached.weights.keys()


def test_heads_share_one_pass_and_learn_exactly_the_same(new_fold, monkeypatch):
    def job(pooling):
        return new_fold(tuned_layers=0, pooling=pooling)

    assert_identical(trained(replace(job("mean"), trunk=None)), trained(job("mean")))
    monkeypatch.delattr(Bert, "forward")
    assert_identical(trained(replace(job("first"), trunk=None)), trained(job("first")))


def test_the_vectors_used_longest_ago_make_room(monkeypatch):
    monkeypatch.setattr("orchestrator.training.trunk.MOST_KEPT_BYTES", 20)
    kept, computed = KeptVectors(), []
    for size in (9, 10, 9, 8, 9, 10, 50, 50):
        kept.get(size, lambda size=size: computed.append(size) or {"mean": np.zeros(size, np.uint8)})
    assert computed == [9, 10, 8, 10, 50]
