"""A student's probabilities and operating points, from training rows that it is kept from."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from orchestrator.corpus.copies import has_copy_in
from orchestrator.ensembling.probabilities import Calibrated, calibrated, labels_of_table
from orchestrator.serving.manifest import Manifest
from orchestrator.storage.sweeps import Sweep
from orchestrator.targets import Mask, Matrix
from orchestrator.voting.cross_fitting import parts_of
from orchestrator.voting.selection import Member, Rule, Selector, vote_out_of_fold
from orchestrator.voting.thresholds import Vector

# Of the training rows. A cut needs more of them than a calibration does.
SHARE, SHARE_WITH_POINTS = 0.1, 0.2
LEAST_ROWS, MOST_ROWS = 10, 4000


@dataclass(frozen=True)
class Withheld:
    sweep: Sweep
    # Of its training rows.
    mask: Mask
    # Of its learnable rows: those, and the extra rows that stem from their fold.
    untaught: Mask

    @classmethod
    def of(cls, sweep: Sweep, teacher: Manifest, grouped: bool) -> "Withheld":
        """From the last fold, which a single split does not validate, and without copies of other rows.

        Rows that are `grouped`, or share ids, are apart only as a whole fold.
        """
        train, fold = sweep.train, sweep.design.folds - 1
        share = SHARE_WITH_POINTS if teacher.operating_points else SHARE
        count = int(np.clip(share * len(train), LEAST_ROWS, MOST_ROWS))
        rows = np.random.default_rng(0).permutation(np.flatnonzero((sweep.folds == fold) & train.labelled))
        mask = np.isin(np.arange(len(train)), rows[:count])
        untaught = np.zeros(len(sweep.learnable), dtype=bool)
        untaught[rows if grouped or len(set(train.ids)) < len(train) else rows[:count]] = True
        untaught[len(train) + sweep.copies_of(fold)] = True
        others = [*compress(sweep.learnable.texts, ~untaught), *(sweep.spare.texts if sweep.spare else ())]
        mask[mask] = ~has_copy_in(list(compress(train.texts, mask)), others, sweep.cleaning)
        return cls(sweep, mask, untaught)

    @property
    def texts(self) -> list[str]:
        return list(compress(self.sweep.train.texts, self.mask))

    @property
    def labels(self) -> Matrix:
        return self.sweep.train.labels[self.mask]

    def calibration(self, teacher: Manifest, probabilities: Matrix, thresholds: Vector) -> Calibrated | None:
        """For the teacher's goals. None with too few rows."""
        targets, truth = self.sweep.targets, self.labels
        if len(truth) < LEAST_ROWS // 2:
            return None
        member = Member(0, thresholds, tuple(range(targets.width)))
        decisions = vote_out_of_fold(targets, [member], {0: probabilities}).decisions
        selector = Selector(targets, truth, {0: probabilities}, parts_of(np.zeros(len(truth), np.int64)))
        goals = [point.goal for point in teacher.operating_points]
        return calibrated(selector, Rule(threshold=0.5), decisions, goals, labels_of_table(self.sweep))
