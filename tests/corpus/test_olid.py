import numpy as np
import pytest
from numpy.testing import assert_array_equal

from orchestrator.corpus.load import load_corpus
from orchestrator.corpus.profile import label_counts
from orchestrator.errors import UserError
from tests.corpus.layouts import edit_line

TRAIN = "olid-training-v1.0.tsv"
NAN = np.nan
# The columns are OFF, UNT, IND, GRP and OTH.
ROW_OF_CUE = {
    "lovely": [0, NAN, NAN, NAN, NAN],
    "weather": [1, 1, NAN, NAN, NAN],
    "you": [1, 0, 1, 0, 0],
    "them": [1, 0, 0, 1, 0],
    "company": [1, 0, 0, 0, 1],
}


def cued_labels(rows):
    return np.array([next(row for cue, row in ROW_OF_CUE.items() if cue in text) for text in rows.texts])


def test_a_level_that_does_not_apply_has_no_label(olid):
    corpus = load_corpus("olid", olid)
    assert len(corpus.train) == 160
    assert_array_equal(corpus.train.labels, cued_labels(corpus.train))
    assert corpus.cleaning == ("emoji_to_words", "collapse_mentions", "normalise")
    assert (corpus.extra, corpus.notes) == (None, ())


@pytest.mark.parametrize("year", ["2019", "2020"])
def test_each_test_row_is_labelled_at_its_own_level_only(olid, year):
    corpus = load_corpus("olid", olid)
    rows = corpus.heldout[year]
    known = ~np.isnan(rows.labels)
    assert known[:, :3].sum(axis=0).tolist() == [32, 18, 13]
    assert (known[:, :3].sum(axis=1) == 1).all()
    assert_array_equal(rows.labels[known], cued_labels(rows)[known])


def test_quotes_are_text_in_2020_only(olid):
    for file in ("testset-levela.tsv", "test_a_tweets.tsv"):
        edit_line(olid / file, 2, lambda line: line.split("\t")[0] + '\t"say ""no"""')
    heldout = load_corpus("olid", olid).heldout
    assert heldout["2019"].texts[0] == 'say "no"'
    assert heldout["2020"].texts[0] == '"say ""no"""'


def test_2020_is_optional(olid):
    for path in [*olid.glob("test_?_tweets.tsv"), *olid.glob("english*")]:
        path.unlink()
    assert list(load_corpus("olid", olid).heldout) == ["2019"]


def test_2020_gold_files_have_two_names_and_a_missing_one_is_reported(olid):
    (olid / "englishA-goldlabels.csv").rename(olid / "test_a_labels.csv")
    (olid / "englishC-goldlabels.csv").unlink()
    corpus = load_corpus("olid", olid)
    counts = label_counts(corpus.targets, corpus.heldout["2020"])
    assert [sum(level.values()) for level in counts.values()] == [32, 18, 0]
    assert corpus.notes == ("Level C of 2020 is not scored: englishC-goldlabels.csv is missing.",)


@pytest.mark.parametrize(
    ("file", "line", "content", "message"),
    [
        (TRAIN, 1, "id,tweet,subtask_a,subtask_b,subtask_c", "the header must be"),
        (TRAIN, 5, "1\ttext\tOFF\tTIN", "4 fields where 5 belong"),
        (TRAIN, 5, "1\ttext\tOF\tNULL\tNULL", "subtask_a is 'OF' .* Did you mean 'OFF'"),
        (
            TRAIN,
            5,
            "1\ttext\tNOT\tTIN\tNULL",
            "subtask_b has a label, but applies only where subtask_a is OFF",
        ),
        (
            TRAIN,
            5,
            "1\ttext\tOFF\tUNT\tGRP",
            "subtask_c has a label, but applies only where subtask_b is TIN",
        ),
        (
            TRAIN,
            5,
            "1\ttext\tNOT\tNULL\tGRP",
            "subtask_c has a label, but applies only where subtask_a is OFF",
        ),
        ("labels-levela.csv", 3, "just words", "the line must be an id, a comma and a label"),
        ("englishB-goldlabels.csv", 2, "BC0,TIN", "tweet BC0 is labelled twice"),
        ("englishB-goldlabels.csv", 2, "BC1,IND", "subtask_b is 'IND'"),
        ("testset-levelb.tsv", 4, "77\ttext", "tweet 77 has no label"),
    ],
)
def test_a_bad_line_is_named(olid, file, line, content, message):
    edit_line(olid / file, line, content)
    with pytest.raises(UserError, match=f"{file}, line {line}: {message}"):
        load_corpus("olid", olid)


def test_a_gold_label_with_no_tweet_is_refused(olid):
    edit_line(olid / "test_c_tweets.tsv", 3, "")
    with pytest.raises(UserError, match=r"englishC-goldlabels\.csv, line 2: tweet BC1 is not in"):
        load_corpus("olid", olid)


def test_only_the_missing_files_are_named(olid):
    (olid / "labels-levelb.csv").unlink()
    with pytest.raises(
        UserError, match=r"of OLID: labels-levelb\.csv\. Get OLID v1\.0 at https.* Put them in"
    ):
        load_corpus("olid", olid)
