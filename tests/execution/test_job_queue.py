import asyncio
from pathlib import Path

from orchestrator.execution.job_queue import MICRO_BATCHES, Arrival, JobQueue
from orchestrator.search.jobs import FoldJob, Job, Throughput


def job(name, kind="head"):
    return Job(Path("absent") / name, kind, 1.0)


def test_the_earliest_trial_goes_first_and_a_shared_job_is_done_once():
    async def taken():
        job_queue = JobQueue(Throughput(1))
        await job_queue.post(1, [job("trunk", "trunk"), job("late")])
        await job_queue.post(0, [job("trunk", "trunk"), job("early")])
        await job_queue.post(2, [job("last")])
        return [(await job_queue.take(worker)).output.name for worker in range(4)]

    assert asyncio.run(taken()) == ["early", "trunk", "late", "last"]


def test_pruning_stops_a_trials_folds():
    async def after_pruning():
        job_queue = JobQueue(Throughput(1))
        await job_queue.post(0, [job("running"), job("queued")])
        await job_queue.post(1, [job("next")])
        await job_queue.take(0)
        await job_queue.cancel(0)
        return await job_queue.still_wanted(0, 0.5), (await job_queue.take(1)).output.name

    assert asyncio.run(after_pruning()) == (False, "next")


def test_a_job_that_kills_its_worker_is_tried_in_smaller_micro_batches_and_at_last_fails():
    deadly = FoldJob(Path("absent/deadly"), "head", 1.0, Path(), 0, 0)

    async def deaths():
        job_queue, micro_batches = JobQueue(Throughput(1)), []
        await job_queue.post(0, [deadly, job("next")])
        for _ in MICRO_BATCHES:
            micro_batches.append((await job_queue.take(0)).micro_batches)
            await job_queue.arrive(0, Arrival(None))
        return (
            micro_batches,
            await job_queue.take(0),
            await asyncio.wait_for(job_queue.outcome(deadly.output), 1),
        )

    micro_batches, following, error = asyncio.run(deaths())
    assert micro_batches == [1, 1, 4, 16] and following == job("next") and "worker died" in error


def test_a_dead_nodes_job_goes_to_another_worker_however_often_nodes_die():
    async def deaths():
        job_queue = JobQueue(Throughput(1))
        await job_queue.post(0, [job("unlucky"), job("next")])
        for worker in range(10):
            assert await job_queue.take(worker) == job("unlucky")
            await job_queue.retire(worker, node_died=True)
        await job_queue.take(10)
        # A node that was only cut off may call again.
        await job_queue.finish(0, "late")
        assert not await job_queue.still_wanted(0, 0.5) and await job_queue.take(0) is None
        await job_queue.finish(10, None)
        return await job_queue.outcome(job("unlucky").output)

    assert asyncio.run(deaths()) is None


def test_no_job_goes_to_a_worker_that_died_waiting():
    async def waited():
        job_queue = JobQueue(Throughput(1))
        calls = [asyncio.create_task(job_queue.take(worker)) for worker in range(3)]
        await asyncio.sleep(0)
        await job_queue.retire(0, node_died=True)
        await job_queue.arrive(1, Arrival(None))
        await job_queue.post(0, [job("only")])
        return await asyncio.wait_for(asyncio.gather(*calls), 1)

    assert asyncio.run(waited()) == [None, None, job("only")]


def test_a_full_disk_fails_no_job_and_starts_no_other():
    async def halted():
        job_queue = JobQueue(Throughput(1))
        await job_queue.post(0, [job("large"), job("next")])
        await job_queue.take(0)
        await job_queue.halt("no room")
        calls = [
            asyncio.create_task(call) for call in (job_queue.take(1), job_queue.outcome(job("large").output))
        ]
        await asyncio.sleep(0)
        return [call.done() for call in calls], (await job_queue.activity()).disk_full

    assert asyncio.run(halted()) == ([False, False], "no room")


def test_a_finished_job_that_is_posted_again_is_not_done_again():
    async def taken():
        job_queue = JobQueue(Throughput(1))
        await job_queue.post(0, [job("done")])
        await job_queue.take(0)
        await job_queue.finish(0, None)
        await job_queue.post(0, [job("done"), job("next")])
        return await job_queue.take(0)

    assert asyncio.run(taken()) == job("next")
