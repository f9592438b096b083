"""The thresholds, the vote and the gating of `orchestrator.voting`, as nodes of the graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto

from orchestrator.exporting.graph import Graph, Operand, integers
from orchestrator.targets import Target, Targets
from orchestrator.voting.hierarchy import branches
from orchestrator.voting.selection import Member
from orchestrator.voting.votes import FIXED_POINT_ONE

# Sums of such whole numbers are exact in double precision.
FIXED_POINT = np.float32(FIXED_POINT_ONE)
NAN = np.float32(np.nan)


@dataclass(frozen=True)
class Voter:
    """One model of a member."""

    member: Member
    # The graph's value that holds its probabilities, and the task's column for each of them.
    probabilities: str
    columns: tuple[int, ...]


def add_vote(graph: Graph, targets: Targets, voters: Sequence[Voter], soft: bool = False) -> None:
    """Adds the graph's decisions and shares."""
    op = graph.op
    voters = [replace(voter, member=once) for voter in voters for once in voter.member.single_votes()]
    # Voter, row, column.
    ballots = op("Concat", *(ballot(graph, targets, voter) for voter in voters), axis=0)
    thresholds = np.nan_to_num(np.stack([voter.member.thresholds for voter in voters]))[:, None]
    ungated: dict[str, str] = {}
    gated, shares = [], []
    for target in targets:
        columns = targets.columns(target)
        block = op("Slice", ballots, integers(columns.start), integers(columns.stop), integers(2))
        table = branches(targets, target)
        ruled_out = None if table is None else _denied(graph, targets[str(target.parent)], ungated, table)
        decisions, share = _vote(graph, target, block, thresholds[..., columns], ruled_out, soft)
        ungated[target.name] = decisions
        if excluded := _excluded_rows(graph, targets, target, ungated):
            # Multiplying leaves NaN in a label that nobody predicted.
            nothing = op("Mul", decisions, np.float32(0) if target.kind == "multilabel" else NAN)
            decisions = op("Where", excluded, nothing, decisions)
        gated.append(decisions)
        shares.append(share)
    for name, blocks in (("decisions", gated), ("ungated_decisions", ungated.values()), ("shares", shares)):
        graph.output(name, op("Concat", *blocks, axis=1), ["batch", targets.width])


def ballot(graph: Graph, targets: Targets, voter: Voter) -> str:
    """Its probabilities in the task's layout, and NaN where it abstains."""
    scored = {column for each in targets.scored for column in range(targets.width)[targets.columns(each)]}
    cast = scored & set(voter.member.columns)
    indices, abstaining = np.zeros(targets.width, np.int64), np.full((1, 1, targets.width), NAN)
    for index, column in enumerate(voter.columns):
        if column in cast:
            indices[column], abstaining[..., column] = index, 0
    return graph.op("Add", graph.op("Gather", voter.probabilities, indices, axis=1), abstaining)


def _vote(
    graph: Graph, target: Target, block: str, thresholds: np.ndarray, ruled_out: str | None, soft: bool
) -> tuple[str, str]:
    """One target's decisions and shares."""
    op = graph.op
    cast = op("Not", op("IsNaN", block))

    def total(values: Operand) -> str:
        counted = op("Cast", op("Where", cast, values, np.float32(0)), to=TensorProto.DOUBLE)
        return op("ReduceSum", counted, integers(0), keepdims=0)

    if target.kind == "multiclass":
        own_choice = _strongest(graph, op("Div", block, thresholds), target.width)
    else:
        own_choice = op("GreaterOrEqual", block, thresholds)
    voters, ayes = total(np.float32(1)), total(_number(graph, own_choice))
    probability = total(op("Floor", op("Mul", block, FIXED_POINT)))
    threshold = total(np.floor(thresholds * FIXED_POINT))
    if target.kind == "multiclass":
        counted = op("Mul", ayes, np.float64(0)) if soft else ayes
        allowed_ayes = op("Where", ruled_out, np.float64(-1), counted) if ruled_out else counted
        leading = op("Equal", allowed_ayes, op("ReduceMax", allowed_ayes, integers(1)))
        strength = op("Div", probability, op("Max", threshold, np.float64(1)))
        chosen = _strongest(graph, op("Where", leading, strength, np.float64(-1)), target.width)
    elif soft:
        chosen = op("GreaterOrEqual", probability, threshold)
    else:
        noes = op("Sub", voters, ayes)
        tie_won = op("And", op("Equal", ayes, noes), op("GreaterOrEqual", probability, threshold))
        chosen = op("Or", op("Greater", ayes, noes), tie_won)
    decisions = op("Where", op("Greater", voters, np.float64(0)), _number(graph, chosen), NAN)
    # With no voter this is 0/0, which is NaN.
    return decisions, _number(graph, op("Div", ayes, voters))


def _excluded_rows(graph: Graph, targets: Targets, target: Target, decisions: dict[str, str]) -> str | None:
    """None where no ancestor can rule `target` out."""
    if target.parent is None or targets[target.parent].auxiliary:
        return None
    parent = targets[target.parent]
    wanted = np.array([[label in target.when] for label in parent.labels], dtype=np.float32)
    excluded = _denied(graph, parent, decisions, wanted)
    above = _excluded_rows(graph, targets, parent, decisions)
    return graph.op("Or", above, excluded) if above else excluded


def _denied(graph: Graph, parent: Target, decisions: dict[str, str], allowed: np.ndarray) -> str:
    """True where `allowed`, which has a row for each of the parent's labels, is 0 for the chosen one."""
    op, per_label = graph.op, decisions[parent.name]
    if parent.kind == "binary":
        per_label = op("Concat", op("Sub", np.float32(1), per_label), per_label, axis=1)
    # An undecided parent gives NaN, which is not zero and so rules nothing out.
    return op("Equal", op("MatMul", per_label, allowed), np.float32(0))


def _strongest(graph: Graph, strengths: str, width: int) -> str:
    """True at the first of the largest along the last axis."""
    return graph.op("Equal", graph.op("ArgMax", strengths, axis=-1), np.arange(width, dtype=np.int64))


def _number(graph: Graph, value: str) -> str:
    return graph.op("Cast", value, to=TensorProto.FLOAT)
