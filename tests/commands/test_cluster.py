"""Sweeps on real Ray nodes with logical GPUs and no shared disk, while nodes and processes come and go."""

import importlib.util
import json
import subprocess
import time
from types import SimpleNamespace

import pytest
import yaml

from benchmarks.isolated_cluster import ADDRESS, RAY, IsolatedCluster, is_possible
from orchestrator.storage.workspace import Workspace
from tests.commands.watching import PATIENCE, Watched, folds_in
from tests.sweeping import LEARNS, command_line, json_of

pytestmark = pytest.mark.skipif(not is_possible(), reason="network and mount namespaces are not allowed here")

JOB_QUEUE = "ray::JobQueue"
FAKE_PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
OF_A_SWEEP = ("RayTrainWorker", "TrainController", "Trainable", JOB_QUEUE, "FileStore", "Synchronization")
# While its node has the file `slow`, a fold takes long enough to write a checkpoint and to be cut off.
OWN_LOSS = """
import os, tempfile, time
from orchestrator.training import checkpoints

checkpoints.LEAST_SECONDS_BETWEEN_WRITES, checkpoints.MOST_SHARE_OF_TIME = 0, 1e9

def weighed(batch, *, weight: float = 1.0):
    time.sleep(0.3 * os.path.exists(os.path.join(tempfile.gettempdir(), "slow")))
    return -weight * batch.labels * batch.log_p - (1 - batch.labels) * batch.log_not_p
"""


def arguments_for(folder, encoder, data):
    parameters = LEARNS | {"encoder": encoder, "tuned_layers": 1, "rows_per_epoch": 96, "epochs": 6}
    (folder / "own.py").write_text(OWN_LOSS)
    parameters |= {"batch_size": 32, "loss": "own:weighed", "weight": {"low": 1, "high": 2}}
    space = {"version": 1, "linear": [{"encoder": encoder}], "parameters": parameters}
    (folder / "space.yaml").write_text(yaml.safe_dump(space))
    where = ["--data", data, "--workspace", folder / "runs"]
    return ["pcl_sub1", "--space", folder / "space.yaml", "--folds", 3, *where]


class OnHead(Watched):
    def __init__(self, cluster, *arguments):
        line = [*cluster.nodes[0].enter, *command_line("sweep", *arguments)]
        self._start(line, env=cluster.environment)


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny, made_up_data, with_database):
    folder = tmp_path_factory.mktemp("cluster")
    workspace, seen = with_database(folder / "runs"), SimpleNamespace()
    arguments = [*arguments_for(folder, str(tiny["bert"]), made_up_data), "--gpus-per-worker", 0.5]

    def worked(node):
        return any(node.id[:8] in report["worker"] for report in folds_in(workspace).values())

    def trials():
        return Workspace(workspace).latest_sweep(None)[0].trials()

    def remaining():
        return [each for node in cluster.nodes for title in OF_A_SWEEP for each in node.processes(title)]

    def checkpoints(under):
        return {path.parts[-2:] for path in under.glob("tasks/*/sweeps/*/trials/*/progress-*")}

    def is_past_an_epoch(node):
        [cache] = node.seen_as(cluster.disk).glob("orchestrator-cache-*/*")
        return checkpoints(cache.joinpath(*workspace.parts[1:])) & checkpoints(workspace)

    with IsolatedCluster(heads_own=folder) as cluster:
        head = cluster.add(cpus=0)
        with OnHead(cluster, *arguments, "--workers", 2, "--trials", 10_000, "--address", "auto") as sweep:
            sweep.until(lambda: "Waiting for one" in sweep.output)
            first, without_gpu = cluster.add(cpus=1, gpus=1), cluster.add(cpus=1)
            sweep.until(lambda: worked(first) and any("own:" in str(each.recipe) for each in trials()))
            late = cluster.add(cpus=1, gpus=1)
            sweep.until(lambda: worked(late))
            seen.hidden = list(first.seen_as(folder).iterdir())

            first.seen_as(cluster.disk / "slow").touch()
            time.sleep(1)
            sweep.until(lambda: is_past_an_epoch(first))
            cluster.cut(first)
            seen.before, unfinished = folds_in(workspace), len(trials())
            sweep.until(lambda: all(trial.state != "running" for trial in trials()[:unfinished]))
            cluster.kill(first)

            for title in (JOB_QUEUE, "ray::FileStore"):
                [actor] = head.processes(title)
                actor.kill()
            unfinished = len(trials()) + 1
            sweep.until(
                lambda: sum(trial.state in ("complete", "pruned") for trial in trials()) >= unfinished
            )
            seen.status = json_of("status", "--workspace", workspace)
            seen.idle, seen.output = without_gpu.processes("RayTrainWorker"), sweep.output
            [cache] = late.seen_as(cluster.disk).glob("orchestrator-cache-*")
            seen.cache_mode = cache.stat().st_mode & 0o777
            assert remaining()
            sweep.process.kill()
        give_up = time.monotonic() + PATIENCE / 4
        while remaining() and time.monotonic() < give_up:
            time.sleep(0.2)
        seen.remaining = remaining()
    seen.nodes, seen.folds, seen.trials = (first, late), folds_in(workspace), trials()
    seen.workspace = workspace
    return seen


def test_a_sweep_waits_for_its_first_node_and_uses_one_that_joins(run):
    locations = {report["worker"].partition(", ")[2] for report in run.folds.values()}
    assert locations == {f"node {node.id[:8]}, GPU 0" for node in run.nodes}
    assert "room for 1 of 2 workers" in run.output


def test_every_kind_of_job_runs_on_nodes_that_cannot_see_the_workspace(run):
    kinds = {type(trial.recipe).__name__ for trial in run.trials if trial.state == "complete"}
    assert kinds == {"Recipe", "LinearRecipe", "NgramRecipe"} and not run.hidden
    assert list(run.workspace.glob("tasks/*/sweeps/*/tfidf/trials/tfidf.safetensors"))
    assert json_of("ensemble", "--workspace", run.workspace)["members"]


def test_what_holds_texts_is_private_on_both_sides(run):
    modes = {path.stat().st_mode & 0o777 for path in run.workspace.glob("cache/trunks/*/chunk-*/*.npy")}
    assert modes == {0o600} and run.cache_mode == 0o700


def test_gpu_workers_are_placed_only_where_there_is_a_gpu(run):
    assert "1 worker with 0.5 of a GPU and 1 CPU core" in run.output
    assert not run.idle and run.output.count("has a GPU that its torch cannot use") == 1


def test_a_cut_link_costs_one_epoch_and_a_dead_actor_no_trial(run):
    assert f"The node {run.nodes[0].id[:8]} is gone" in run.output
    assert "fail" not in {trial.state for trial in run.trials} and run.before.items() <= run.folds.items()
    assert len({trial.recipe for trial in run.trials}) == len(run.trials)
    assert any(
        each["resumed_epochs"] and run.nodes[1].id[:8] in each["worker"] for each in run.folds.values()
    )


def test_status_answers_during_a_sweep(run):
    assert run.status["running"] and "complete" in {trial["state"] for trial in run.status["trials"]}


def test_a_killed_driver_leaves_no_process_on_the_cluster(run):
    assert not run.remaining


def test_rays_autoscaler_starts_the_workers_nodes_from_zero(tmp_path, tiny, made_up_data, with_database):
    """Its provider for tests starts them beside the head, where a cloud's would start machines."""
    head_id = "f" * 51 + "00000"
    resources = {"CPU": 1, "TPU": 0, "object_store_memory": 80 * 2**20}
    config = {
        "cluster_name": "made_up",
        "max_workers": 4,
        "head_node_type": "ray.head.default",
        # By its class, since the defaults for its own type's name are not in Ray's wheel.
        "provider": {
            "type": "external",
            "module": FAKE_PROVIDER,
            "head_node_id": head_id,
            "gcs_address": ADDRESS,
        }
        | dict.fromkeys(
            ["use_node_id_as_ip", "launch_multiple", "disable_node_updaters", "disable_launch_config_check"],
            True,
        ),
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": 4},
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{part}_commands": [] for part in ("setup", "head_setup", "worker_setup", "worker_start_ray")},
    }
    (tmp_path / "cluster.json").write_text(json.dumps(config))
    arguments = arguments_for(tmp_path, str(tiny["bert"]), made_up_data)
    with_database(tmp_path / "runs")
    variables = dict.fromkeys(
        ["RAY_FAKE_CLUSTER", "RAY_enable_autoscaler_v2", "AUTOSCALER_UPDATE_INTERVAL_S"], "1"
    )
    variables |= dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], head_id)
    with IsolatedCluster(heads_own=tmp_path) as cluster:
        head = cluster.add(0, flags=[f"--autoscaling-config={tmp_path / 'cluster.json'}"], **variables)
        with OnHead(cluster, *arguments, "--workers", 2, "--trials", 1, "--address", ADDRESS) as sweep:
            assert sweep.finish() == 0 and "trial 0 complete" in sweep.output, sweep.output
        assert len(head.processes("raylet/raylet ")) == 1 + 2
        [caches] = head.seen_as(cluster.disk).glob("orchestrator-cache-*")
        assert not list(caches.iterdir())


@pytest.mark.skipif(not importlib.util.find_spec("aiohttp_cors"), reason="needs the `cluster` extra")
def test_ray_job_submit(tmp_path, tiny, made_up_data):
    sweep = command_line("sweep", *arguments_for(tmp_path, str(tiny["bert"]), made_up_data), "--trials", 1)
    with IsolatedCluster(heads_own=tmp_path) as cluster:
        head, worker = cluster.add(cpus=0, flags=["--include-dashboard=true"]), cluster.add(cpus=1)
        submit = [*head.enter, RAY, "job", "submit", "--address=http://127.0.0.1:8265", "--", *sweep]
        done = subprocess.run(
            submit, env=cluster.environment, capture_output=True, text=True, timeout=PATIENCE
        )
    assert done.returncode == 0 and "trial 0 complete" in done.stdout, done.stdout + done.stderr
    assert [worker.id[:8] in each["worker"] for each in folds_in(tmp_path / "runs").values()] == [True] * 3
