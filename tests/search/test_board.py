import asyncio
from pathlib import Path

from orchestrator.search.board import ATTEMPTS, Board
from orchestrator.search.costs import Pace
from orchestrator.search.jobs import Job


def job(name, kind="head"):
    return Job(Path("absent") / name, kind, 1.0, Path(), Path())


def test_the_earliest_trial_goes_first_and_a_shared_job_is_done_once():
    async def taken():
        board = Board(Pace(1))
        await board.post(1, [job("trunk", "trunk"), job("late")])
        await board.post(0, [job("trunk", "trunk"), job("early")])
        await board.post(2, [job("last")])
        return [(await board.take(worker)).output.name for worker in range(4)]

    assert asyncio.run(taken()) == ["early", "trunk", "late", "last"]


def test_pruning_stops_a_trials_folds():
    async def after_pruning():
        board = Board(Pace(1))
        await board.post(0, [job("running"), job("queued")])
        await board.post(1, [job("next")])
        await board.take(0)
        await board.cancel(0)
        return await board.still_wanted(0, 0.5), (await board.take(1)).output.name

    assert asyncio.run(after_pruning()) == (False, "next")


def test_a_dead_workers_job_is_tried_again_and_at_last_fails():
    async def deaths():
        board = Board(Pace(1))
        await board.post(0, [job("deadly"), job("next")])
        names = [(await board.take(0)).output.name for _ in range(ATTEMPTS + 1)]
        return names, await board.outcome(job("deadly").output)

    names, error = asyncio.run(deaths())
    assert names == ["deadly"] * ATTEMPTS + ["next"] and "worker died" in error
