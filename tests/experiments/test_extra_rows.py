"""Rows that are trained on and never validated, and folds that a column gives."""

import random

import numpy as np
import pandas as pd
import pytest

from orchestrator.corpus.copies import originals
from orchestrator.training.ngrams import RECIPES, Ngrams

TFIDF = {"encoder": "tfidf", "c": 100, "naive_bayes": False}


def made_up_texts(count, rng):
    return [" ".join(f"w{int(rng.paretovariate(0.25)) % 9000}" for _ in range(44)) for _ in range(count)]


def test_copies_halves_and_rewordings_are_traced_and_other_texts_are_not():
    rng = random.Random(0)
    known, others = made_up_texts(400, rng), made_up_texts(200, rng)
    halves = [" ".join(text.split()[:21]) for text in known[:100]]
    reworded = [
        " ".join(word if at % 5 else "other" for at, word in enumerate(t.split())) for t in known[100:200]
    ]
    texts = [*halves, *reworded, known[200].upper(), "", *others]
    pairs = set(zip(*originals(texts, [*known, ""], ()).tolist(), strict=True))
    assert len({(row, row) for row in range(201)} - pairs) <= 2 and (200, 200) in pairs
    assert len({text for text, _ in pairs if text > 200}) <= 2


def test_a_text_made_of_several_is_traced_to_each_even_by_common_words():
    rng = random.Random(0)
    known = [" ".join(f"w{rng.randrange(300)}" for _ in range(24)) for _ in range(1500)]
    texts = [" ".join(known[row] for row in (3, 50, 120)), " ".join(known[7].split()[:12])]
    assert {(0, 3), (0, 50), (0, 120), (1, 7)} <= set(zip(*originals(texts, known, ()).tolist(), strict=True))


@pytest.fixture
def memorable(lab, tmp_path):
    """Labels that only a copy of the row itself can give away."""
    rng = random.Random(0)
    for name, first, count in (("tickets.csv", 0, 120), ("test.csv", 1000, 20)):
        rows = [(f"r{first + n}", f"own{first + n}x key{first + n}y", rng.choice("ab")) for n in range(count)]
        pd.DataFrame(rows, columns=["id", "text", "label"]).to_csv(tmp_path / name, index=False)
    table = pd.concat([pd.read_csv(tmp_path / name) for name in ("tickets.csv", "test.csv")])
    # As a translation would, each shares too little with its original to be traced by its words.
    copies = table.assign(text=table["text"].str.split().str[0] + " un deux " + table["id"])
    copies.rename(columns={"id": "of"}).to_csv(tmp_path / "extra.csv", index=False)
    return "--folds", 3, "--space", lab.space(recipes=[TFIDF])


def test_a_copy_never_trains_the_model_that_validates_its_original(lab, memorable):
    lab.sweep(*memorable)
    plain = lab.current()
    lab.sweep(*memorable, "--extra", "extra.csv")
    assert lab.current().trials()[0].score > 0.9
    said = lab.sweep(*memorable, "--extra", "extra.csv", "--source", "of").stdout
    assert "Left out 20 extra rows" in said and "kept from the model that validates it: 120" in said
    sweep = lab.current()
    assert sweep.trials()[0].score < 0.65 and np.array_equal(sweep.folds, plain.folds)
    for fold in range(3):
        rows = sweep.training_rows(fold)
        assert np.array_equal(rows[rows >= 120] - 120, rows[rows < 120])

    rows = lab.json("compare", "--sweep", plain.name, "--sweep", sweep.name)["rows"]
    assert rows[1]["low"] < 0 < rows[1]["high"] and "120 extra rows" in rows[1]["label"]
    printed = lab.json("ensemble")
    assert (
        printed["estimate_details"]["label"]["rows"] == 120
        and printed["heldout"]["test"]["label"]["score"] < 0.8
    )


def test_an_id_links_an_extra_row_only_where_the_labels_bear_it_out(lab, memorable, tmp_path):
    copies = pd.read_csv(tmp_path / "extra.csv").rename(columns={"of": "id"})
    copies.to_csv(tmp_path / "extra.csv", index=False)
    assert "Taken for copies" in lab.sweep(*memorable, "--extra", "extra.csv").stdout
    assert lab.current().copies.shape == (2, 120) and lab.current().trials()[0].score < 0.65
    copies.assign(id=copies["id"][::-1].tolist()).to_csv(tmp_path / "extra.csv", index=False)
    assert "Added 140 extra rows" in lab.sweep(*memorable, "--extra", "extra.csv").stdout


def test_a_row_outside_the_sample_stays_out_of_the_fold_that_its_column_gives(lab, tmp_path):
    # Each site has a word and a label of its own, which only its other rows can teach.
    rows = [(f"site{n % 4}x site{n % 4}x own{n}", "ab"[n % 4 // 2], n % 4) for n in range(400)]
    pd.DataFrame(rows, columns=["text", "label", "site"]).to_csv(tmp_path / "tickets.csv", index=False)
    space = lab.space(recipes=[TFIDF], sample=0.25, threshold=0.5)
    lab.run("sweep", "tickets.csv", "--label", "label", "--fold-column", "site", "--space", space)
    sweep = lab.current()
    assert len(sweep.spare) > 200 and sweep.trials()[0].score < 0.5
    texts = np.array(sweep.learnable_with(150).texts)[sweep.training_rows(2, 150)]
    assert len(texts) > len(sweep.train) and not any("site2x" in text for text in texts)


def test_every_kind_of_model_learns_from_the_extra_rows(lab, tiny, tmp_path):
    # The table's own rows are told apart by a word, and these say the opposite five times as often.
    table = pd.read_csv(tmp_path / "tickets.csv")
    opposite = pd.DataFrame({"text": ["pity", "plain"] * 200, "label": ["high", "low"] * 200})
    opposite["text"] += (
        " " + table["text"].str.split(n=1).str[1].sample(400, replace=True, random_state=0).str[:9].values
    )
    opposite.to_json(tmp_path / "extra.jsonl", orient="records", lines=True)
    recipes = [
        {"epochs": 6},
        {"features": [{"encoder": tiny["bert"], "depths": [1]}], "tfidf": True},
        TFIDF | {"c": 1},
    ]
    lab.sweep("--folds", 2, "--space", lab.space(recipes=recipes), "--extra", "extra.jsonl")
    sweep = lab.current()
    for number in range(3):
        assert np.mean((sweep.out_of_fold(number, 2) > 0.5) == sweep.train.labels) < 0.45
    assert len(Ngrams(sweep).fit(RECIPES[0], 0, lambda _: None)[1]) == len(sweep.validation_rows(0))


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ("text,label\nsome words,middling\n", [], "line 2: label is 'middling'"),
        ("text,label,of\nsome words,low,r999\n", ["--source", "of"], "as its id: 'r999'"),
        ("text,label\nsome words,low\n", ["--source", "of"], "has no column 'of'"),
        ("text,label,of\nsome words,low,r1000\n", ["--source", "of"], "No extra row remains"),
        ("text,other\nsome words,low\n", [], "has no labels for label"),
    ],
)
def test_a_mistake_in_the_extra_rows_is_named_before_any_training(lab, tmp_path, rows, flags, message):
    (tmp_path / "extra.csv").write_text(rows)
    assert message in lab.sweep("--extra", "extra.csv", *flags, expect=2).stderr
    assert not (tmp_path / "runs").exists()


def test_an_extra_row_stays_away_from_its_groups_fold(lab, tmp_path):
    table = pd.read_csv(tmp_path / "tickets.csv")
    table.assign(author=table.index // 3).to_csv(tmp_path / "tickets.csv", index=False)
    (tmp_path / "extra.csv").write_text("text,label,author\nquite new,low,4\nnew too,high,\n")
    lab.sweep(
        "--folds", 2, "--group", "author", "--extra", "extra.csv", "--space", lab.space(recipes=[TFIDF])
    )
    sweep = lab.current()
    assert sweep.copies.tolist() == [[0], [sweep.folds[12]]]


def test_a_column_gives_the_folds_and_oof_gives_them_back(lab, tmp_path):
    table = pd.read_csv(tmp_path / "tickets.csv")
    table = table.assign(part=np.array([10, 9, 1])[table.index // 30])
    table.loc[0, "text"] = table.loc[88, "text"]
    table.to_csv(tmp_path / "tickets.csv", index=False)
    flags = "tickets.csv", "--label", "label", "--fold-column", "part", "--space", lab.space(recipes=[TFIDF])
    assert "rows from a copy, a near-copy" in lab.run("sweep", *flags).stdout
    assert lab.current().folds.tolist() == [2] * 30 + [1] * 30 + [0] * 30 and not lab.current().heldout()
    lab.run("oof", "-o", "oof.csv")
    assert pd.read_csv(tmp_path / "oof.csv")["fold"].tolist() == table["part"].tolist()
    lab.run("sweep", *flags, "--test", "test.csv", "--train-on", "test")
    assert len(lab.current().train) == 120 and np.bincount(lab.current().folds).min() > 30
    assert "has 3 folds ('1', '9', '10'), not 5" in lab.refusal("sweep", *flags, "--folds", 5)
    table.assign(part=table["part"].mask(table.index == 4)).to_csv(tmp_path / "tickets.csv", index=False)
    assert "line 6: part is empty" in lab.refusal("sweep", *flags)
