from argparse import ArgumentTypeError
from dataclasses import replace

import pytest

from orchestrator.cli.flags import gpu_share
from orchestrator.errors import UserError
from orchestrator.search.resources import Card, Machine, ResourceRequest, cluster_resources, local_resources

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


def test_a_fold_trains_on_one_gpu():
    with pytest.raises(UserError, match="trains on one GPU"):
        ResourceRequest(gpus_each=2)


def test_a_cluster_is_asked_for_the_workers_that_it_has_no_room_for():
    resources = cluster_resources([SERVER, LAPTOP], ResourceRequest(workers=5), most_workers=100)
    assert (resources.workers, resources.asked_workers, resources.share) == (4, 5, {"CPU": 4, "GPU": 1})
    with pytest.raises(UserError, match="room for 4"):
        local_resources(SERVER, ResourceRequest(workers=5))


@pytest.mark.parametrize(
    ("card", "asked", "jobs", "expected", "speed"),
    [
        (Card(100, 900, 80 * GIB), ResourceRequest(), None, (16, 2, 0.25), 100),
        (Card(100, 350, 80 * GIB), ResourceRequest(), None, (12, 2, 0.3333), 100),
        (Card(100, 900, 24 * GIB), ResourceRequest(), None, (8, 4, 0.5), 100),
        (Card(100, 130, 80 * GIB), ResourceRequest(), None, (4, 8, 1), 100),
        (Card(100, 900, 80 * GIB), ResourceRequest(), 5, (4, 8, 1), 100),
        (Card(100, 900, 80 * GIB), ResourceRequest(workers=6), None, (6, 5, 0.5), 100),
        (Card(100, 130, 80 * GIB), ResourceRequest(gpus_each=0.5), None, (8, 4, 0.5), 65),
    ],
)
def test_small_folds_share_a_card_as_far_as_it_has_room(card, asked, jobs, expected, speed):
    resources = local_resources(replace(SERVER, card=card), asked, jobs)
    assert shape(resources) == expected and resources.assumed_throughput == speed
