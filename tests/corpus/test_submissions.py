from zipfile import ZipFile

import numpy as np
import pytest

from orchestrator.corpus.submissions import write_submissions
from orchestrator.errors import UserError
from tests.corpus.layouts import CATEGORY_CUES, write_lines

CUES = {"olid": ["awful", "weather", "you", "them", "company"]}


def by_cue(task, texts):
    """A perfect model of the made-up corpora."""
    cues = CUES.get(task, ["pity", *CATEGORY_CUES])
    return np.array([[cue in text for cue in cues] for text in texts], dtype=np.float32)


def unzip(path):
    with ZipFile(path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


@pytest.mark.parametrize("task", ["pcl_sub1", "pcl_sub2"])
def test_pcl_zip_has_both_subtasks_each_from_its_own_ensemble(pcl, tmp_path, task):
    asked = []

    def predict(name, texts):
        asked.append(name)
        return by_cue(name, texts)

    (path,) = write_submissions(task, pcl, tmp_path / "new" / "folder", predict)
    files = unzip(path)
    assert asked == ["pcl_sub1", "pcl_sub2"]
    assert list(files) == ["task1.txt", "task2.txt"]
    assert files["task1.txt"] == "0\n1\n" * 6
    lines = files["task2.txt"].splitlines()
    assert lines[::2] == ["0,0,0,0,0,0,0"] * 6
    assert [line.split(",").index("1") for line in lines[1::2]] == [0, 1, 2, 3, 4, 5]


def test_categories_are_gated_by_a_scored_parent_as_they_are_in_scores(pcl, tmp_path):
    targets = "{pcl: {labels: [0, 1]}, categories: {columns: [a, b], parent: pcl, when: 1}}"
    task = write_lines(tmp_path / "both.yaml", ["reader: pcl", f"targets: {targets}"])
    votes = np.array([[0, 1, 1], [1, 0, 1]] * 6, dtype=np.float32)
    (path,) = write_submissions(str(task), pcl, tmp_path, lambda *_: votes)
    assert unzip(path)["task2.txt"] == "0,0\n0,1\n" * 6


def test_a_perfect_model_submits_the_gold_files_of_offenseval(olid, tmp_path):
    expected = {}
    for level in "abc":
        for year, gold in (("2019", f"labels-level{level}"), ("2020", f"english{level.upper()}-goldlabels")):
            stem = f"offenseval{year}_{level}"
            expected[f"{stem}.zip"] = {f"{stem}.csv": (olid / f"{gold}.csv").read_text()}
            (olid / f"{gold}.csv").unlink()
    paths = write_submissions("olid", olid, tmp_path / "out", by_cue)
    assert {path.name: unzip(path) for path in paths} == expected


def test_nothing_is_written_if_a_level_is_unanswered(olid, tmp_path):
    def without_level_c(task, texts):
        return by_cue(task, texts) * [1, 1, np.nan, np.nan, np.nan]

    with pytest.raises(UserError, match="leaves subtask_c unanswered"):
        write_submissions("olid", olid, tmp_path / "out", without_level_c)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("task", "message"),
    [("demo", "no official submission format"), ("pcl_sub1", "task4_test"), ("olid", "testset-levela")],
)
def test_a_task_with_nothing_to_submit(tmp_path, task, message):
    with pytest.raises(UserError, match=message):
        write_submissions(task, tmp_path, tmp_path, by_cue)


def test_an_output_folder_that_is_a_file(pcl):
    with pytest.raises(UserError, match="Cannot write to"):
        write_submissions("pcl_sub1", pcl, pcl / "task4_test.tsv", by_cue)
