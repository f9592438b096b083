import unicodedata
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import chi2_contingency

from orchestrator.corpus.checks.contrasts import g_statistic, strengths
from orchestrator.corpus.checks.shortcuts import shortcut_warnings
from orchestrator.corpus.cleaning import STEPS
from orchestrator.corpus.load import load_corpus
from orchestrator.rows import Corpus, Rows
from orchestrator.targets import Target, Targets
from tests.corpus.made_up_rows import MOOD, classes, corpus_of, inside, made_up, only


def said(target, rows, cleaning=()):
    warnings = shortcut_warnings(corpus_of(target, rows, cleaning))
    assert all(warning.kind == "shortcut" for warning in warnings)
    return [warning.message for warning in warnings]


def test_strength_is_phi_less_what_luck_gives():
    counts = [np.array(each, dtype=float) for each in (75, 100, 25, 100)]
    g = chi2_contingency([[75, 25], [25, 75]], correction=False, lambda_="log-likelihood").statistic
    assert g_statistic(*counts) == pytest.approx(g)
    assert strengths(*counts, log_tries=0) == pytest.approx(0.5)
    assert strengths(*counts, log_tries=g / 4) == pytest.approx(0.5 * 0.5**0.5)
    assert strengths(*counts, log_tries=g / 2) == 0


PLANTED = {
    "doubled spaces": inside(""),
    "white space at the end": lambda text: text + " ",
    "an invisible character": inside("a\u200bb"),
    "an unusual space": inside("a\xa0b"),
    "decomposed Unicode characters": inside(unicodedata.normalize("NFD", "café")),
    "an HTML tag": lambda text: f"<p>{text}</p>",
    "an HTML entity": inside("&amp;"),
    "a URL": inside("https://www.example.org/page"),
    "a news agency's dateline": lambda text: f"{text[:5].upper()} (Wire) - {text}",
    "Latin and Cyrillic letters in one word": inside("fr\u0435\u0435"),
    "an @mention": inside("@sam"),
    "only capital letters": str.upper,
    "no capital letters": str.lower,
    "the prefix 'FWD:'": lambda text: "FWD: " + text,
    "the prefix 'Hello'": lambda text: "Hello " + text,
    "the prefix '转发'": lambda text: "转发" + text,
    "the suffix 'Sent from my phone'": lambda text: text + " Sent from my phone",
    "the suffix '(ref ##)'": lambda text: f"{text} (ref {len(text) ** 2})",
    "more than": lambda text: " ".join([text] * 4),
}


@pytest.mark.parametrize("phrase", PLANTED)
@pytest.mark.parametrize("target", [MOOD, classes(8)], ids=["binary", "one class of eight"])
def test_a_planted_feature_is_named_first_with_its_label(target, phrase):
    label = target.labels[1]
    [message] = said(target, made_up(target, 240, only(label, PLANTED[phrase])))
    first = message.split(" Also ")[0]
    assert f"of 1): {phrase}" in first
    assert f"'{label}' rows" in first


def test_the_message_gives_strength_counts_an_example_and_a_remedy():
    texts = tuple(f"A{'  ' if row % 2 else ' '}note{' x' * (row // 2)}" for row in range(200))
    rows = Rows(tuple(f"r{row}" for row in range(200)), texts, np.arange(200, dtype=np.float32)[:, None] % 2)
    [message] = said(MOOD, rows)
    assert message.startswith("Form alone predicts mood (strength 0.9")
    assert (
        "doubled spaces, in 100% of 100 'angry' rows against 0% of 100 others (id r1: 'A  note')" in message
    )
    assert "Give all rows the same spacing" in message


def test_what_cleaning_takes_away_is_named_apart_from_what_models_see(monkeypatch):
    monkeypatch.setitem(STEPS, "squeeze", lambda text: " ".join(text.split()))
    rows = made_up(MOOD, 200, only("angry", lambda text: inside("")(inside("<br>")(text))))
    seen, hidden = said(MOOD, rows, ("squeeze",))
    assert "an HTML tag" in seen and "doubled spaces" not in seen and "A model can learn this" in seen
    assert "doubled spaces" in hidden and "Models do not see this" in hidden
    [both] = said(MOOD, rows, ("collapse_mentions",))
    assert "doubled spaces" in both and "an HTML tag" in both and "do not see" not in both


@pytest.mark.parametrize(
    ("place", "plant", "share"),
    [
        ("as a tag", lambda text, label: inside(f"#{label}")(text), 0.6),
        ("as a tag", lambda text, label: f"[{label.upper()}] {text}", 0.6),
        ("at the start", lambda text, label: f"{label} {text}", 0.6),
        ("at the end", lambda text, label: f"{text} {label}.", 0.6),
        ("in the text", lambda text, label: inside(label)(text), 1),
    ],
)
def test_pasted_names_of_many_labels_are_one_warning(place, plant, share):
    [message] = said(classes(6), made_up(classes(6), 360, plant, share))
    assert f"of 1): the label's own name {place}" in message
    assert "Delete the name" in message


def test_a_binary_targets_own_name_counts_as_its_second_labels():
    target = Target("irony", "binary", ("0", "1"))
    [message] = said(target, made_up(target, 200, only("1", inside("#irony"))))
    assert "own name as a tag, in 100% of 100 '1' rows" in message


@pytest.mark.parametrize(
    ("target", "plant", "share"),
    [
        pytest.param(
            classes(4), lambda text, label: inside(label)(text), 0.7, id="topics named in their texts"
        ),
        pytest.param(classes(12), only("kindab", inside("kindab")), 1, id="one topic always named"),
        pytest.param(
            classes(4), lambda text, label: f"{text[:-1]} {label}?", 0.7, id="a name ends a question"
        ),
        pytest.param(classes(8), only("kindab", lambda text: "Kindab " + text), 0.55, id="one name opens"),
        pytest.param(MOOD, only("angry", inside("bad bad bad")), 1, id="somewhat longer"),
        pytest.param(classes(4), only("kindab", lambda text: "Why " + text), 0.6, id="a way of asking"),
        pytest.param(MOOD, lambda text, label: f"<p>{text}</p>", 0.5, id="markup in every class"),
    ],
)
def test_what_goes_with_the_meaning_is_no_finding(target, plant, share):
    assert said(target, made_up(target, 480, plant, share)) == []


def test_several_classes_from_another_source_are_found_together():
    target = classes(40)
    rows = made_up(target, 200, lambda text, label: text.lower() if label in target.labels[:20] else text)
    [message] = said(target, rows)
    assert "no capital letters" in message and "of 100 others" in message


def test_a_multi_label_child_is_tested_where_its_parent_applies():
    how = Target("how", "multilabel", ("slur", "threat"), parent="mood", when=("angry",))
    rows = made_up(MOOD, 400, only("angry", inside("@sam")))
    angry = rows.labels[:, 0] == 1
    threat = angry & (np.arange(400) % 4 == 0)
    rows = replace(rows, labels=np.stack([angry, angry & ~threat, threat], axis=1).astype(np.float32))
    [parent] = shortcut_warnings(Corpus("tree", Targets((MOOD, how)), rows))
    assert "predicts mood" in parent.message and "how" not in parent.message
    texts = [
        inside("<b>")(text) if marked else text
        for text, marked in zip(made_up(MOOD, 400).texts, threat, strict=True)
    ]
    [child] = shortcut_warnings(Corpus("tree", Targets((MOOD, how)), replace(rows, texts=tuple(texts))))
    assert "predicts how" in child.message and "an HTML tag" in child.message


def test_a_rare_class_of_a_large_table_is_in_the_sample():
    size = 200_000
    rare = np.arange(size) % 5000 == 7
    texts = tuple(f"{'<br> ' * int(rare[row])}note {row}" for row in range(size))
    [message] = said(MOOD, Rows(tuple(map(str, range(size))), texts, rare[:, None].astype(np.float32)))
    assert "an HTML tag, in 100% of 40 'angry' rows" in message


def test_shuffled_labels_are_quiet():
    changes = list(PLANTED.values())
    for seed in range(30):
        target = (MOOD, classes(3), classes(12))[seed % 3]
        rows = made_up(
            target, 24 + 4 * seed, lambda text, _: changes[len(text) % len(changes)](text), seed=seed
        )
        assert said(target, rows) == []


@pytest.mark.parametrize(
    "texts", [("a",), ("", " ", "a"), ("<b>same", "other") * 50, ("a" * 10**6, "<" * 10**6)]
)
@pytest.mark.parametrize("known", [True, False])
def test_copies_and_tables_too_small_to_tell_are_quiet(texts, known):
    labels = np.arange(len(texts), dtype=np.float32)[:, None] % 2 + (0 if known else np.nan)
    assert said(MOOD, Rows(tuple(map(str, range(len(texts)))), texts, labels)) == []


@pytest.mark.parametrize(("task", "folder"), [("pcl_sub2", "pcl"), ("olid", "olid")])
def test_the_real_corpora_are_quiet(real_data, task, folder):
    assert shortcut_warnings(load_corpus(task, real_data(folder))) == []
