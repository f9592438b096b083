import numpy as np
import pytest
from numpy.testing import assert_array_equal

from orchestrator.corpus.load import load_corpus
from orchestrator.corpus.profile import label_counts
from orchestrator.errors import UserError
from tests.corpus.layouts import CATEGORY_CUES, PCL_DISCLAIMER, edit_line, write_lines, write_pcl
from tests.corpus.reading import read_texts

PARAGRAPHS = "dontpatronizeme_pcl.tsv"
TRAIN = "train_semeval_parids-labels.csv"


def test_labels_stay_with_their_paragraphs(pcl):
    corpus = load_corpus("pcl_sub1", pcl)
    assert label_counts(corpus.targets, corpus.train)["pcl"] == {"0": 94, "1": 66}
    assert len(corpus.heldout["dev"]) == 50
    for rows in (corpus.train, corpus.heldout["dev"]):
        cued = [[cue in text for cue in ["pity", *CATEGORY_CUES]] for text in rows.texts]
        assert_array_equal(rows.labels, cued)
        assert list(rows.ids) == sorted(rows.ids, key=int)
    assert corpus.notes == ()


def test_the_two_tasks_score_different_targets(pcl):
    for task, scored in (("pcl_sub1", "pcl"), ("pcl_sub2", "categories")):
        assert [target.name for target in load_corpus(task, pcl).targets.scored] == [scored]


def test_the_grade_is_a_soft_label(pcl):
    train = load_corpus("pcl_sub1", pcl).train
    assert set(train.soft_labels[:, 0].tolist()) == {0, 0.25, 0.5, 0.75, 1}
    assert_array_equal(train.soft_labels[:, 0] >= 0.5, train.labels[:, 0])
    assert_array_equal(train.soft_labels[:, 1:], train.labels[:, 1:])


def test_quoted_texts_are_unquoted(pcl):
    read = read_texts(pcl / PARAGRAPHS, None, None)
    assert read.id_name == "par_id"
    assert read.texts[8].endswith('at the "station" on tuesday 9')


def test_a_copy_with_no_disclaimer_gives_the_same_rows(pcl):
    before = load_corpus("pcl_sub1", pcl).train
    write_lines(pcl / PARAGRAPHS, (pcl / PARAGRAPHS).read_text().splitlines()[len(PCL_DISCLAIMER) :])
    after = load_corpus("pcl_sub1", pcl).train
    assert (after.ids, after.texts) == (before.ids, before.texts)
    assert np.array_equal(after.labels, before.labels)


@pytest.mark.parametrize(
    ("file", "line", "content", "message"),
    [
        (PARAGRAPHS, 7, "3\t@@1\tkeyword\tno country\t0", "5 fields where 6 belong"),
        (PARAGRAPHS, 7, "3\t@@1\tkeyword\tgb\ttext\t5", "the grade is '5'"),
        (PARAGRAPHS, 7, "1\t@@1\tkeyword\tgb\ttext\t0", "paragraph 1 appears twice"),
        (TRAIN, 3, '9999,"[0, 0, 0, 0, 0, 0, 0]"', "paragraph 9999 is not in"),
        (TRAIN, 161, lambda line: line.replace("0, 0]", "0]"), "the label is"),
        (TRAIN, 161, lambda line: line.replace("0]", "1]"), "categories has a label, but applies only where"),
    ],
)
def test_a_bad_line_is_named(pcl, file, line, content, message):
    edit_line(pcl / file, line, content)
    with pytest.raises(UserError, match=f"{file}, line {line}: {message}"):
        load_corpus("pcl_sub1", pcl)


def test_a_paragraph_in_both_splits_is_refused(pcl):
    edit_line(pcl / "dev_semeval_parids-labels.csv", 2, (pcl / TRAIN).read_text().splitlines()[1])
    with pytest.raises(UserError, match=f"also listed in .*{TRAIN}, line 2"):
        load_corpus("pcl_sub1", pcl)


def test_a_paragraph_in_neither_split_is_reported(pcl):
    edit_line(pcl / TRAIN, 2, "")
    assert "Left out 1 paragraph that neither split lists" in load_corpus("pcl_sub1", pcl).notes[0]


def test_a_missing_corpus_names_files_source_and_folder(tmp_path):
    with pytest.raises(UserError) as caught:
        load_corpus("pcl_sub1", tmp_path / "data")
    for part in (PARAGRAPHS, TRAIN, "github.com/Perez-AlmendrosC", str(tmp_path / "data"), "--data"):
        assert part in str(caught.value)


def test_files_are_found_below_the_data_folder(tmp_path):
    write_pcl(tmp_path / "données [1]" / "a folder" / "pcl")
    assert len(load_corpus("pcl_sub1", tmp_path / "données [1]").train) == 160


def test_two_copies_that_differ_are_refused(pcl):
    copy = write_pcl(pcl.parent / "copy")
    assert len(load_corpus("pcl_sub1", pcl.parent).train) == 160
    edit_line(copy / TRAIN, 2, "")
    with pytest.raises(UserError, match=r"differ\. Point --data"):
        load_corpus("pcl_sub1", pcl.parent)
