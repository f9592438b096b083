import weakref

from orchestrator.execution import warm
from orchestrator.training.trunk import Trunk
from orchestrator.training.trunk_outputs import TrunkOutput
from tests.sweeping import FP32, plan


def test_a_worker_keeps_its_trunk_and_never_holds_two(tmp_path, tiny, made_up_data, monkeypatch):
    planner = plan(tmp_path, "pcl_sub1", made_up_data, {"encoder": tiny["bert"], "tuned_layers": 1})
    job, alive, held = planner.next().jobs.chunks[0], weakref.WeakSet(), []

    def build(*arguments):
        held.append(len(alive))
        alive.add(trunk := Trunk(*arguments))
        return trunk

    monkeypatch.setattr(warm, "Trunk", build)
    for depth in (1, 1, 2, 2):
        warm.trunk(job.encoder, frozenset([TrunkOutput(depth, pooled=True)]), job.tokens, FP32)
    warm.drop_trunk()
    assert held == [0, 0] and not alive
