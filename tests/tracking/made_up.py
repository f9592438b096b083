"""Stored trials that took no training, and a process that dies between two calls to the store."""

import sys
from contextlib import contextmanager

import numpy as np

from orchestrator.recipe import Recipe
from orchestrator.storage.records import FoldReport, Trial


def store_trial(sweep, number, state, history=(0.5, 0.6), error=None):
    for fold, score in enumerate(history):
        report = FoldReport([(1, 1 - score), (2, 0.1)], 1e9 + fold, 1.0, "cpu", "node-a", 0)
        sweep.save_fold(number, fold, report, np.zeros(1), lambda path: path.touch())
    scores = {"a/b (c)%": history[-1]} if history else {}
    trial = Trial(number, Recipe("tiny"), "tiny", None, state, tuple(history), scores, error=error)
    sweep.save_trial(trial)
    return trial


class Killed(BaseException):
    pass


@contextmanager
def killed_after(calls, names):
    """Ends the block once that many calls of such names have returned, before their caller gets the reply.

    The list that it yields is not empty if it did.
    """
    died, left = [], calls

    def watch(frame, event, _):
        nonlocal left
        code = frame.f_code
        if event == "return" and code.co_name in names and "mlflow/store/" in code.co_filename:
            left -= 1
            if not left:
                raise Killed

    sys.setprofile(watch)
    try:
        yield died
    except Killed:
        died.append(calls)
    finally:
        sys.setprofile(None)
