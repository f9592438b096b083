import numpy as np
import pytest

from benchmarks.false_alarms import called_significant
from orchestrator.voting import differences


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr(differences, "RESAMPLES", 200)


@pytest.mark.parametrize(("seeds", "seed_spread"), [(1, 0), (3, 0), (3, 0.3)])
def test_on_noise_no_more_than_one_table_in_twenty_has_a_significant_difference(seeds, seed_spread):
    rng = np.random.default_rng(0)
    tables = [called_significant(rng, 300, 3, seeds, seed_spread, tuned=False) for _ in range(60)]
    assert np.mean([any(each) for each in tables]) <= 0.05


def test_a_real_gain_is_found():
    rng = np.random.default_rng(0)
    assert np.mean([called_significant(rng, 600, 2, 3, 0, gain=0.7) for _ in range(10)]) >= 0.9


def test_equal_recipes_do_not_differ():
    runs = differences.Runs(np.array([0.5, 0.5]), np.full(10, 0.5))
    [found] = differences.against_first([runs, runs])
    assert (found.value, found.low, found.high, found.p_value) == (0, 0, 0, 1)
