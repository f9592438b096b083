"""One sweep on real Ray nodes with logical GPUs, while nodes and processes come and go."""

import importlib.util
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.loopback_cluster import LoopbackCluster
from orchestrator.storage.workspace import Workspace
from tests.commands.watching import PATIENCE, Watched, folds_in
from tests.sweeping import LEARNS, command, command_line, json_of, with_cache, write_space

PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]
JOB_QUEUE = "ray::JobQueue"
OF_A_SWEEP = ("RayTrainWorker", "TrainController", "TrialActor", JOB_QUEUE, "Synchronization", "Cleaner")
OWN_LOSS = """
def weighed(batch, *, weight: float = 1.0):
    return -weight * batch.labels * batch.log_p - (1 - batch.labels) * batch.log_not_p
"""


def arguments_for(folder, encoder, data):
    parameters = LEARNS | {"encoder": encoder, "tuned_layers": 0, "rows_per_epoch": 800}
    # No node runs in this folder, so each has to import the workspace's copy.
    (folder / "own.py").write_text(OWN_LOSS)
    parameters |= {"loss": "own:weighed", "weight": {"low": 1, "high": 2}}
    space = write_space(folder, parameters | {"learning_rate": {"low": 0.003, "high": 0.03}})
    return ["pcl_sub1", "--space", space, "--data", data, "--folds", 3, "--workspace", folder / "runs"]


def hiding(workspace):
    """What starts a node that has an empty folder of its own in the workspace's place."""
    if not shutil.which("unshare") or subprocess.run([*PRIVATE_MOUNTS, "true"]).returncode:
        return None
    return [
        *PRIVATE_MOUNTS,
        "sh",
        "-c",
        f'mount -t tmpfs none {shlex.quote(str(workspace))} && exec "$@"',
        "sh",
    ]


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny, made_up_data, with_database):
    folder = tmp_path_factory.mktemp("cluster")
    workspace, seen = with_database(folder / "runs"), SimpleNamespace(refusal=None)
    with_cache(workspace, tiny["bert"], made_up_data)
    arguments = [*arguments_for(folder, tiny["bert"], made_up_data), "--gpus-per-worker", 0.5]

    def worked(node):
        return any(node.id[:8] in report["worker"] for report in folds_in(workspace).values())

    def trials():
        return Workspace(workspace).latest_sweep(None)[0].trials()

    def remaining():
        return [each for node in cluster.nodes for title in OF_A_SWEEP for each in node.processes(title)]

    with LoopbackCluster() as cluster:
        head, second = cluster.add(cpus=1, gpus=1), cluster.add(cpus=1, gpus=1)
        environment = cluster.environment | {"RAY_ADDRESS": head.address}
        with Watched("sweep", *arguments, "--trials", 10_000, env=environment) as sweep:
            sweep.until(lambda: worked(head) and worked(second))
            seen.before, unfinished = folds_in(workspace), len(trials())
            cluster.kill(second)
            sweep.until(lambda: all(trial.state != "running" for trial in trials()[: unfinished + 1]))

            late, without_gpu = cluster.add(cpus=1, gpus=1), cluster.add(cpus=1)
            stranger = hiding(workspace) and cluster.add(cpus=1, gpus=1, wrapper=hiding(workspace))
            [job_queue] = head.processes(JOB_QUEUE)
            job_queue.kill()
            unfinished = len(trials())
            sweep.until(lambda: worked(late) and (not stranger or "gets no work" in sweep.output))
            sweep.until(lambda: all(trial.state in ("complete", "pruned") for trial in trials()[:unfinished]))
            seen.status = json_of("status", "--workspace", workspace)
            seen.idle = [node.processes("RayTrainWorker") for node in (without_gpu, stranger) if node]
            seen.output, seen.beyond_loopback = sweep.output, sweep.beyond_loopback()
            assert remaining()
            sweep.process.kill()
        give_up = time.monotonic() + PATIENCE / 4
        while remaining() and time.monotonic() < give_up:
            time.sleep(0.2)
        seen.remaining = remaining()
        if stranger:
            seen.refusal = command(
                "sweep", *arguments, "--address", head.address, env=cluster.environment, expect=2
            )
    seen.nodes, seen.folds, seen.trials = (head, second, late), folds_in(workspace), trials()
    return seen


def test_folds_run_on_both_nodes_and_on_one_that_joins(run):
    locations = {report["worker"].partition(", ")[2] for report in run.folds.values()}
    assert locations == {f"node {node.id[:8]}, GPU 0" for node in run.nodes}
    assert not run.beyond_loopback


def test_gpu_workers_are_placed_only_where_there_is_a_gpu(run):
    assert "2 workers with 0.5 of a GPU and 1 CPU core each" in run.output
    assert not any(run.idle) and run.output.count("has a GPU that its torch cannot use") == 1


def test_a_dead_node_or_actor_costs_no_trial_and_no_finished_fold(run):
    assert f"The node {run.nodes[1].id[:8]} is gone" in run.output
    assert "fail" not in {trial.state for trial in run.trials} and run.before.items() <= run.folds.items()
    assert len({trial.recipe for trial in run.trials}) == len(run.trials)


def test_status_answers_during_a_sweep(run):
    assert run.status["running"] and "complete" in {trial["state"] for trial in run.status["trials"]}


def test_a_killed_driver_leaves_no_process_on_the_cluster(run):
    assert not run.remaining


def test_a_node_that_does_not_share_the_workspace_is_refused(run):
    if run.refusal is None:
        pytest.skip("a mount namespace is not allowed here")
    assert "does not share the workspace" in run.refusal.stderr and "Loading" not in run.refusal.stdout
    assert "A node that joined gets no work" in run.output


@pytest.mark.skipif(not importlib.util.find_spec("aiohttp_cors"), reason="needs the `cluster` extra")
def test_ray_job_submit(tmp_path, tiny, made_up_data):
    sweep = command_line("sweep", *arguments_for(tmp_path, tiny["bert"], made_up_data), "--trials", 1)
    with LoopbackCluster() as cluster:
        head, worker = cluster.add(cpus=0, dashboard=True), cluster.add(cpus=1)
        submit = [
            Path(sys.executable).with_name("ray"),
            "job",
            "submit",
            f"--address=http://{head.dashboard}",
        ]
        done = subprocess.run(
            [*submit, "--", *sweep], env=cluster.environment, capture_output=True, text=True, timeout=PATIENCE
        )
    assert done.returncode == 0 and "trial 0 complete" in done.stdout, done.stdout + done.stderr
    assert [worker.id[:8] in report["worker"] for report in folds_in(tmp_path / "runs").values()] == [
        True
    ] * 3
