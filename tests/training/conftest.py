from itertools import count

import pytest

from orchestrator.recipe import Recipe
from tests.sweeping import do, plan


@pytest.fixture(scope="session")
def new_fold(tmp_path_factory, tiny, made_up_data):
    """Given a recipe's fields, a fold of a new trial: OLID's three levels, two steps an epoch."""
    folder = tmp_path_factory.mktemp("folds")
    job_builder, numbers = plan(folder, "olid", made_up_data, {"encoder": tiny["bert"]}).job_builder, count()
    usual = {"tuned_layers": 1, "epochs": 3, "rows_per_epoch": 32, "learning_rate": 0.003, "pooling": "mean"}

    def make(**fields):
        jobs = job_builder.jobs(next(numbers), Recipe.of(tiny["bert"], **usual | fields))
        do(jobs.chunks)
        return jobs.folds[0]

    return make
