"""What holds for every file in tasks/, and so for every reader."""

import numpy as np
import pytest

from orchestrator.corpus.bundles import DEFAULT_FOLDS
from orchestrator.corpus.folds import assign_folds
from orchestrator.corpus.load import load_corpus, load_task
from orchestrator.corpus.readers.registry import READERS
from orchestrator.errors import UserError
from orchestrator.yaml_files import built_in_files

TASKS = list(built_in_files("tasks"))


def test_every_reader_has_a_built_in_task():
    assert {load_task(name).spec.reader for name in TASKS} == set(READERS)


@pytest.mark.parametrize("name", TASKS)
class TestEveryTask:
    @pytest.fixture
    def corpus(self, name, made_up_data, real_data):
        """From bundled or made-up files, else from a real folder with the reader's or the task's name."""
        try:
            return load_corpus(name, made_up_data)
        except UserError as error:
            if "--data" not in str(error):
                raise
        reader = load_task(name).spec.reader
        return load_corpus(name, real_data(name if reader == "table" else reader))

    def test_it_goes_by_its_files_name(self, name):
        assert load_task(name).name == name

    def test_it_is_bundled_or_says_where_its_files_go(self, name, tmp_path):
        try:
            load_corpus(name, tmp_path)
        except UserError as error:
            assert "--data" in str(error) and str(tmp_path) in str(error)

    def test_it_can_be_swept_and_scored(self, corpus):
        assert len(set(corpus.train.ids)) == len(corpus.train)
        assert set(assign_folds(corpus, DEFAULT_FOLDS, 0)) == set(range(DEFAULT_FOLDS))
        for target in corpus.targets.scored:
            blocks = (rows.labels[:, corpus.targets.columns(target)] for rows in corpus.heldout.values())
            assert not all(np.isnan(block).all() for block in blocks)
