"""The published counts and baseline scores of the real corpora."""

import numpy as np
import pytest

from orchestrator.corpus.copies import plain_texts
from orchestrator.corpus.folds import assign_folds, fold_warnings
from orchestrator.corpus.io.grid import Layout
from orchestrator.corpus.io.lines import read_lines
from orchestrator.corpus.load import load_corpus
from orchestrator.corpus.options import Options, task_with
from orchestrator.corpus.profile import label_counts
from orchestrator.corpus.readers.olid import read_test_file
from orchestrator.voting.metrics import score_targets
from tests.corpus.reading import read_texts

# (train, dev), in the official order.
CATEGORIES = {
    "Unbalanced_power_relations": (574, 142),
    "Shallow_solution": (160, 36),
    "Presupposition": (162, 62),
    "Authority_voice": (192, 38),
    "Metaphors": (145, 52),
    "Compassion": (363, 106),
    "The_poorer_the_merrier": (29, 11),
}


@pytest.fixture(scope="module")
def real_pcl(real_data):
    return load_corpus("pcl_sub2", real_data("pcl"))


@pytest.fixture(scope="module")
def real_olid(real_data):
    return load_corpus("olid", real_data("olid"))


def test_pcl_split_sizes_and_labels(real_pcl):
    train, dev = (label_counts(real_pcl.targets, rows) for rows in (real_pcl.train, real_pcl.heldout["dev"]))
    assert train["pcl"] == {"0": 8375 - 794, "1": 794}
    assert dev["pcl"] == {"0": 2094 - 199, "1": 199}
    found = [(name, (count, dev["categories"][name])) for name, count in train["categories"].items()]
    assert found == list(CATEGORIES.items())


def test_pcl_texts_and_grades(real_data, real_pcl):
    path = real_data("pcl") / "pcl" / "dontpatronizeme_pcl.tsv"
    texts = real_pcl.train.texts + real_pcl.heldout["dev"].texts
    assert len(texts) == 10469
    assert sum("<h>" in text for text in texts) == 401
    dev = real_pcl.heldout["dev"]
    assert dev.texts[dev.ids.index("8640")] == ""
    assert "1 empty text in the held-out split dev, kept (id 8640)." in real_pcl.notes
    read = read_texts(path, None, None)
    written = [line.split("\t")[4] for line in read_lines(path)[4:]]
    assert sum(text != raw for text, raw in zip(read.texts, written, strict=True)) == 2599
    grades = dict(zip(read.ids, map(int, read_texts(path, "grade", None).texts), strict=True))
    assert np.bincount(list(grades.values())).tolist() == [8529, 947, 144, 458, 391]
    assert real_pcl.train.soft_labels[:, 0].tolist() == [grades[row] / 4 for row in real_pcl.train.ids]


def test_pcl_categories_agree_with_the_span_file(real_data, real_pcl):
    spans = [
        line.split("\t") for line in read_lines(real_data("pcl") / "pcl/dontpatronizeme_categories.tsv")[4:]
    ]
    assert len(spans) == 2760
    read = {
        (rows.ids[row], list(CATEGORIES)[column])
        for rows in (real_pcl.train, real_pcl.heldout["dev"])
        for row, column in np.argwhere(rows.labels[:, 1:] == 1)
    }
    assert read == {(cells[0], cells[-2]) for cells in spans}


def test_pcl_test_file(real_data):
    read = read_texts(real_data("pcl") / "pcl" / "task4_test.tsv", None, None)
    assert len(read.texts) == 3832
    assert read.ids[0] == "t_0"


def test_rarest_pcl_category_is_in_every_fold(real_pcl):
    folds = assign_folds(real_pcl, 5, 0)
    assert sorted(np.bincount(folds[real_pcl.train.labels[:, -1] == 1])) == [5, 6, 6, 6, 6]
    assert np.ptp(np.bincount(folds[real_pcl.train.labels[:, 0] == 1])) <= 5
    assert fold_warnings(real_pcl, folds) == []


def test_olid_training_rows(real_olid):
    assert label_counts(real_olid.targets, real_olid.train) == {
        "subtask_a": {"NOT": 8840, "OFF": 4400},
        "subtask_b": {"TIN": 3876, "UNT": 524},
        "subtask_c": {"IND": 2407, "GRP": 1074, "OTH": 395},
    }
    assert len(real_olid.train) == 13240
    assert len(set(real_olid.train.texts)) == 13240 - 33


@pytest.mark.parametrize(
    ("year", "folder", "counts", "majority_scores", "digits"),
    [
        ("2019", "olid", [[620, 240], [213, 27], [100, 78, 35]], [0.42, 0.47, 0.21], 2),
        ("2020", "offenseval2020", [[2807, 1080], [850, 572], [580, 190, 80]], [0.4193, 0.3741, 0.2704], 4),
    ],
)
def test_offenseval_tests_give_the_published_majority_scores(
    real_data, real_olid, year, folder, counts, majority_scores, digits
):
    real_data(folder)
    targets, rows = real_olid.targets, real_olid.heldout[year]
    assert [list(level.values()) for level in label_counts(targets, rows).values()] == counts
    decisions = np.zeros_like(rows.labels)
    for name, trained in label_counts(targets, real_olid.train).items():
        one_hot = np.eye(len(trained))[np.argmax(list(trained.values()))]
        decisions[:, targets.columns(targets[name])] = one_hot[-targets[name].width :]
    scores = score_targets(targets, rows.labels, decisions)
    assert [each.score for each in scores.values()] == pytest.approx(majority_scores, abs=10**-digits)


@pytest.mark.parametrize("level", "bc")
def test_double_encoded_emoji_of_2020_break_no_line(real_data, level):
    tweets = read_test_file(real_data("offenseval2020"), "2020", level).column("tweet")
    assert sum("🔥".encode().decode("latin-1")[:2] in tweet for tweet in tweets) == 9


def test_solid_level_b_sample(real_data):
    real_data("olid")
    paper = load_corpus("olid", real_data("solid"), "paper")
    assert "task_b_distant.tsv: read 56,692 rows." in paper.notes
    assert any("Left out 171 weak rows" in note and "and 14 whose" in note for note in paper.notes)
    [near] = [int(note.split()[2]) for note in paper.notes if "among the held-out rows" in note]
    assert 0 < near < 50
    assert label_counts(paper.targets, paper.extra)["subtask_b"] == {"TIN": 0, "UNT": 9379 - 171 - 14 - near}
    known = {
        text
        for rows in (paper.train, *paper.heldout.values())
        for text in plain_texts(rows.texts, paper.cleaning)
    }
    assert known.isdisjoint(plain_texts(paper.extra.texts, paper.cleaning))


def test_balancing_the_solid_level_b_sample(real_data):
    real_data("olid")
    corpus = load_corpus("olid", real_data("solid"), "balanced")
    counts = label_counts(corpus.targets, corpus.extra)["subtask_b"]
    assert counts["UNT"] > 9000
    # Texts that are held out or trained on go after the balancing.
    assert counts["TIN"] == pytest.approx(counts["UNT"], rel=0.02)


def test_a_raw_tsv_with_stray_quotes_loses_no_row(real_data):
    path = real_data("offenseval2020_da_tr") / "offenseval2020_da_tr/turkish/offenseval-tr-training-v1.tsv"
    assert len(read_texts(path, None, None).texts) == 31756


@pytest.mark.parametrize(
    ("folder", "train", "gold", "counts"),
    [
        ("turkish", "offenseval-tr-training-v1.tsv", "turkish-goldlabels.tsv", [25625, 6131, 2812, 716]),
        ("danish", "offenseval-da-training-v1.tsv", "danish-goldlabels.csv", [2576, 384, 288, 41]),
    ],
)
def test_offenseval_in_other_languages_by_flags(real_data, folder, train, gold, counts):
    data = real_data("offenseval2020_da_tr") / "offenseval2020_da_tr" / folder
    options = Options(
        label=["subtask_a"],
        test=data / "test.tsv",
        test_labels=data / gold,
        layout=Layout(skip_bad_lines=folder == "danish"),
    )
    corpus = load_corpus(task_with(str(data / train), options), data)
    found = [
        label_counts(corpus.targets, rows)["subtask_a"] for rows in (corpus.train, corpus.heldout["test"])
    ]
    assert [split[label] for split in found for label in ("NOT", "OFF")] == counts


def test_goemotions_by_its_task_file_and_by_flags(real_data):
    data = real_data("goemotions")
    corpus = load_corpus("goemotions", data)
    assert [len(rows) for rows in (corpus.train, *corpus.heldout.values())] == [43410, 5426, 5427]
    counts = label_counts(corpus.targets, corpus.train)["emotions"]
    assert (len(counts), counts["grief"], counts["neutral"]) == (28, 77, 14219)
    options = Options(
        label=["emotions=2"],
        text=["1"],
        label_names=[str(data / "goemotions/labels.txt")],
        holdout=0,
        layout=Layout(headerless=True),
    )
    by_flags = load_corpus(task_with(str(data / "goemotions/train.tsv"), options), data)
    assert (by_flags.targets, by_flags.train.texts) == (corpus.targets, corpus.train.texts)
    assert (by_flags.train.labels == corpus.train.labels).all()
