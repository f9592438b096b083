from functools import partial

import psutil
import pytest

from orchestrator.execution import backends
from orchestrator.search.resources import ResourceRequest
from orchestrator.system_memory import system_memory

MIB = 2**20
# What cgroups v1 writes for no limit.
UNLIMITED = 9223372036854771712


def v1(limit):
    stat = f"inactive_file 1\ntotal_active_file {2 * MIB}\ntotal_inactive_file {MIB}"
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": 10 * MIB, "memory.stat": stat}


def v2(limit):
    stat = f"anon 5\nactive_file {2 * MIB}\ninactive_file {MIB}"
    return {"memory.max": limit, "memory.current": 10 * MIB, "memory.stat": stat}


def cgroups(root, membership, groups):
    for group, files in groups.items():
        (root / group).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (root / group / name).write_text(f"{content}\n")
    (root / "membership").write_text(f"{membership}\n")
    return partial(system_memory, root, root / "membership")


@pytest.mark.parametrize(
    ("membership", "groups"),
    [
        ("0::/", {"": v2(64 * MIB)}),
        # Docker mounts the container's own group as the root, and still lists its path on the host.
        ("5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/", {"memory": v1(64 * MIB)}),
        (
            "0::/slurm/job/step",
            {"slurm": v2(99 * MIB), "slurm/job": v2(64 * MIB), "slurm/job/step": v2("max")},
        ),
        ("4:memory:/job", {"memory": v1(UNLIMITED), "memory/job": v1(64 * MIB), "memory/other": v1(MIB)}),
    ],
)
def test_the_lowest_limit_above_the_process_counts(tmp_path, membership, groups):
    assert cgroups(tmp_path, membership, groups)() == (64 * MIB, 57 * MIB)


def test_with_no_limit_it_is_the_machines(tmp_path):
    total = psutil.virtual_memory().total
    assert system_memory(tmp_path, tmp_path / "no cgroups").total == total
    assert cgroups(tmp_path, "0::/", {"": v2("max"), "memory": v1(UNLIMITED)})().total == total


def test_a_container_of_4_gib_on_many_cores_gets_one_worker(tmp_path, monkeypatch):
    monkeypatch.setattr(backends, "system_memory", cgroups(tmp_path, "0::/", {"": v2(4096 * MIB)}))
    monkeypatch.setattr("joblib.cpu_count", lambda **_: 64)
    resources = backends.LocalRay(ResourceRequest(gpus_each=0)).resources()
    assert (resources.workers, resources.cpus_each) == (1, 64)
