"""The probabilities of `orchestrator.voting.calibration`, as nodes of the graph."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from orchestrator.exporting.graph import Graph, Operand, integers
from orchestrator.exporting.vote import Voter, ballot
from orchestrator.targets import Targets
from orchestrator.voting.calibration import EDGE, Calibration, exclusive_columns, open_classes
from orchestrator.voting.hierarchy import is_gated

ONE = np.float64(1)


def add_probabilities(
    graph: Graph, targets: Targets, voters: Sequence[Voter], calibration: Calibration
) -> None:
    op, models = graph.op, Counter(voter.member.trial for voter in voters)
    # Voter, row, column.
    ballots = op("Concat", *(ballot(graph, targets, voter) for voter in voters), axis=0)
    clipped = op(
        "Min", op("Max", op("Cast", ballots, to=TensorProto.DOUBLE), np.float64(EDGE)), np.float64(1 - EDGE)
    )
    against = op("Mul", op("Log", op("Sub", ONE, clipped)), 1.0 - exclusive_columns(targets))
    weights = np.stack([calibration.weights[v.member.trial] / models[v.member.trial] for v in voters])
    terms = op("Mul", op("Sub", op("Log", clipped), against), weights[:, None])
    cast = op("Where", op("IsNaN", ballots), np.float64(0), terms)
    logits = op("Add", op("ReduceSum", cast, integers(0), keepdims=0), calibration.bias)

    found: dict[str, str] = {}
    for target in targets.scored:
        columns = targets.columns(target)
        block = op("Slice", logits, integers(columns.start), integers(columns.stop), integers(1))
        above: Operand = np.ones((1, 1))
        allowed = np.ones((1, len(target.labels)))
        if is_gated(targets, target):
            above, allowed = found[str(target.parent)], open_classes(targets, target)
        if target.kind == "multiclass":
            odds = op("Exp", op("Sub", block, op("ReduceMax", block, integers(1))))
            totals = op("Max", op("MatMul", odds, allowed.T), np.finfo(np.float64).tiny)
            found[target.name] = op("Mul", odds, op("MatMul", op("Div", above, totals), allowed))
        else:
            own = op("Concat", op("Neg", block), block, axis=1) if target.kind == "binary" else block
            found[target.name] = op("Mul", op("Sigmoid", own), op("MatMul", above, allowed))
    every = op("Concat", *found.values(), axis=1)
    graph.output("probabilities", every, ["batch", targets.label_count], TensorProto.DOUBLE)
