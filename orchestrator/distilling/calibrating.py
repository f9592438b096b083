"""A student's probabilities and operating points, from training rows that it is kept from."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from orchestrator.corpus.copies import has_copy_in
from orchestrator.ensembling.probabilities import Calibrated, calibrated, excess_of_sample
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

    @classmethod
    def of(cls, sweep: Sweep, teacher: Manifest) -> "Withheld":
        """From one fold, whose rows share no group with the others, and without copies of the rest."""
        train, share = sweep.train, SHARE_WITH_POINTS if teacher.operating_points else SHARE
        count = int(np.clip(share * len(train), LEAST_ROWS, MOST_ROWS))
        mask = np.zeros(len(train), dtype=bool)
        mask[
            np.random.default_rng(0).permutation(np.flatnonzero((sweep.folds == 0) & train.labelled))[:count]
        ] = True
        others = [
            *compress(train.texts, ~mask),
            *(t for rows in (sweep.extra, sweep.spare) if rows for t in rows.texts),
        ]
        mask[mask] = ~has_copy_in(list(compress(train.texts, mask)), others, sweep.cleaning)
        return cls(sweep, mask)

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
        return calibrated(selector, Rule(threshold=0.5), decisions, goals, excess_of_sample(self.sweep))
