"""Sweeps of made-up probabilities, so that a report of any shape needs no training."""

from dataclasses import dataclass, replace
from html.parser import HTMLParser

import numpy as np

from orchestrator.ensembling.choice import choose
from orchestrator.ensembling.heldout import split_result
from orchestrator.ensembling.result import Result
from orchestrator.models.encoders import Encoder
from orchestrator.recipe import Recipe
from orchestrator.reporting.page import write_report
from orchestrator.rows import Corpus, Rows
from orchestrator.search.scoring import with_next_fold
from orchestrator.storage.records import Design, FoldReport, Trial
from orchestrator.storage.workspace import Workspace
from orchestrator.voting.selection import Rule
from tests.voting.examples import noisy, random_labels

FOLDS = 3
DESIGN = Design("data", seed=0, folds=FOLDS, validated_folds=FOLDS, threshold=None, system=None)
RECIPE = Recipe("small", tuned_layers=1)


def rows_of(targets, count):
    labels = random_labels(targets, np.random.default_rng(0), count)
    for target in targets:
        ruled_out = ~targets.allowed(target, labels)
        labels[ruled_out, targets.columns(target)] = 0 if target.kind == "multilabel" else np.nan
    return Rows(
        tuple(f"id{row}" for row in range(count)), tuple(f"text {row}" for row in range(count)), labels
    )


def swept(folder, targets, rows, signals=(1, 1), believed=None, design=DESIGN, sample=None):
    """A trial for each signal, whose probabilities lean towards `believed`, by default the labels."""
    workspace, generator = Workspace(folder), np.random.default_rng(1)
    folds = np.arange(sample.rows.sum() if sample else len(rows)) % FOLDS
    sweep = workspace.begin_sweep(Corpus("made-up", targets, rows), design, folds, sample)
    encoder = Encoder(workspace.encoder_folder("small"), "small", "1", 4, 10, True, None)
    encoder.describe_in(encoder.folder)
    believed = np.nan_to_num(sweep.train.labels if believed is None else believed)
    for number, signal in enumerate(signals):
        trial = Trial(number, replace(RECIPE, epochs=number + 1), "small")
        for fold in range(design.validated_folds):
            answers = noisy(believed[folds == fold], generator, signal)
            sweep.save_fold(number, fold, FoldReport([], 0, 0, "cpu", "", 0), answers, lambda path: None)
            trial = with_next_fold(sweep, trial)
        sweep.save_trial(trial)
    return sweep


def result_of(sweep, with_tfidf=False, **rule):
    return Result(sweep.task, sweep.folder, sweep.targets, choose(sweep, Rule(**rule), with_tfidf), {})


def split_of(targets, truth, decisions, copies=0):
    """The best trial answers as the vote, TF-IDF gives no label, and the first rows are training rows."""
    systems = dict.fromkeys(("hard_vote", "soft_vote", "best_trial"), decisions) | {"tfidf": decisions * 0}
    return split_result(targets, truth, systems, {}, np.arange(len(truth)) < copies, seed=0)


def report(folder, sweep, result=None):
    write_report(folder / "report.html", sweep, result or result_of(sweep))
    return Page((folder / "report.html").read_text(encoding="utf-8"))


@dataclass
class Page(HTMLParser):
    """What a browser would find: every tag, and each section's words and table rows."""

    source: str

    def __post_init__(self):
        super().__init__()
        self.tags, self.style, self._section, self._cell = [], "", "top", False
        self._words, self._rows = {"top": ""}, {}
        self.feed(self.source)

    def words(self, section):
        return " ".join(self._words[section].split())

    def rows(self, section):
        return [[" ".join(cell.split()) for cell in row] for row in self._rows.get(section, []) if row]

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        if tag == "section":
            self._section = dict(attrs)["id"]
            self._words[self._section] = ""
        elif tag == "tr":
            self._rows.setdefault(self._section, []).append([])
        elif tag == "td":
            self._cell = True
            self._rows[self._section][-1].append("")
        elif tag == "br":
            self.handle_data(" ")

    def handle_endtag(self, tag):
        self._cell &= tag != "td"

    def handle_data(self, data):
        if self.cdata_elem == "style":
            self.style += data
            return
        self._words[self._section] += data
        if self._cell:
            self._rows[self._section][-1][-1] += data
