import shutil
from types import SimpleNamespace

from orchestrator.storage.workspace import Workspace
from tests.sweeping import do, run_trials


def cached_bytes(workspace):
    return sum(path.stat().st_size for path in workspace.root.glob("cache/trunks/*/*/*"))


def test_past_the_limit_the_trunk_is_run_on_the_fly_and_a_resumed_trial_ends(planned):
    planner = planned()
    workspace, cached = planner.job_builder.workspace, planner.next().jobs
    do([*cached.chunks, cached.folds[0]])
    size, notes = cached_bytes(workspace), []
    planner = planned(trunks=size - 1)
    planner.job_builder.tell = notes.append
    planner.job_builder.trim_cache()
    live = planner.job_builder.jobs(0, cached.folds[0].recipe)
    assert not live.chunks and live.folds[0].trunk is None and live.folds[0].work > cached.folds[0].work
    assert run_trials(planner).finished == 1 and not cached_bytes(workspace) and "on the fly" in notes[0]
    assert planned(trunks=size).job_builder.jobs(0, cached.folds[0].recipe).chunks


def test_only_a_trial_that_starts_evicts_and_never_what_is_being_read(planned):
    planner = planned(trunks=10**7)
    workspace, recipe = planner.job_builder.workspace, next(iter(planner.space.listed()))
    other, neighbour = workspace.trunk_folder("other") / "chunk-00", Workspace(workspace.root)
    other.mkdir(parents=True)
    (other / "states.npy").write_bytes(bytes(10**7))
    assert planner.job_builder.jobs(0, recipe).chunks and other.exists()
    with neighbour.working("another task"):
        neighbour.leases.add_trunk("other", 10**7)
        assert not planner.job_builder.start(0, recipe).chunks and other.exists()
    assert planner.job_builder.start(0, recipe).chunks and not other.exists()


def test_a_trunk_leaves_a_reserve_on_the_disk(planned, monkeypatch):
    planner = planned()
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=10**11, free=2 * 10**9))
    assert not planner.next().jobs.chunks
