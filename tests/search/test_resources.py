import threading
from argparse import ArgumentTypeError

import pytest

from orchestrator.cli.flags import gpu_share
from orchestrator.errors import UserError
from orchestrator.execution.worker import await_files
from orchestrator.search.resources import Machine, ResourceRequest, cluster_resources, local_resources

GIB = 2**30
LAPTOP, SERVER, HEAD = Machine(8, 0, 16 * GIB), Machine(32, 4, 256 * GIB), Machine(0, 0, 8 * GIB)


def shape(resources):
    return resources.workers, resources.cpus_each, resources.gpus_each


@pytest.mark.parametrize(
    ("machine", "asked", "jobs", "expected"),
    [
        (LAPTOP, ResourceRequest(), None, (4, 2, 0)),
        (LAPTOP, ResourceRequest(), 1, (1, 8, 0)),
        (LAPTOP, ResourceRequest(workers=8), None, (8, 1, 0)),
        (LAPTOP, ResourceRequest(cpus_each=3), None, (2, 3, 0)),
        (SERVER, ResourceRequest(), None, (4, 8, 1)),
        (SERVER, ResourceRequest(gpus_each=0.4), None, (8, 4, 0.4)),
        (SERVER, ResourceRequest(gpus_each=gpu_share("1/3")), None, (12, 2, 0.3333)),
        (SERVER, ResourceRequest(gpus_each=0), None, (32, 1, 0)),
    ],
)
def test_one_machine_is_shared_out(machine, asked, jobs, expected):
    assert shape(local_resources(machine, asked, jobs)) == expected


def test_on_a_cluster_only_nodes_with_a_gpu_get_gpu_workers():
    resources = cluster_resources([HEAD, LAPTOP, SERVER], ResourceRequest(gpus_each=0.5), most_workers=100)
    assert shape(resources) == (8, 4, 0.5) and [
        resources.room_on(each) for each in (HEAD, LAPTOP, SERVER)
    ] == [0, 0, 8]
    assert shape(cluster_resources([HEAD, LAPTOP, LAPTOP], ResourceRequest(), most_workers=6)) == (6, 2, 0)


@pytest.mark.parametrize(
    ("machines", "asked", "words"),
    [
        ([HEAD], ResourceRequest(), "room for 0"),
        ([LAPTOP, LAPTOP], ResourceRequest(cpus_each=9), "room for 0"),
        ([LAPTOP], ResourceRequest(gpus_each=0.5), "no GPU"),
        ([SERVER], ResourceRequest(gpus_each=2), "trains on one GPU"),
        ([SERVER, LAPTOP], ResourceRequest(workers=5), "room for 4"),
    ],
)
def test_more_than_there_is_is_refused(machines, asked, words):
    with pytest.raises(UserError, match=words):
        cluster_resources(machines, asked, most_workers=100)


def test_concurrent_trials_follow_the_workers_unless_they_are_set():
    asked = [
        ResourceRequest(workers=1),
        ResourceRequest(gpus_each=0.25),
        ResourceRequest(concurrent_trials=7),
    ]
    assert [local_resources(SERVER, each).concurrent_trials(folds=5) for each in asked] == [1, 5, 7]


@pytest.mark.parametrize("text", ["-1", "nan", "inf", "1/0", "0.00001", ""])
def test_what_is_no_share_of_a_gpu(text):
    with pytest.raises(ArgumentTypeError):
        gpu_share(text)


def test_a_file_that_shows_late_is_waited_for(tmp_path):
    threading.Timer(0.1, (tmp_path / "fold").mkdir).start()
    await_files([tmp_path / "fold"])
    assert (tmp_path / "fold").exists()
