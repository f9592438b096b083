"""The vote in the graph against the vote in numpy."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto

from orchestrator.exporting.calibration import add_probabilities
from orchestrator.exporting.comparison import agreement
from orchestrator.exporting.ensemble import open_session
from orchestrator.exporting.graph import Graph
from orchestrator.exporting.vote import Voter, add_vote
from orchestrator.targets import Target, Targets
from orchestrator.voting.calibration import Calibration
from orchestrator.voting.selection import Member
from orchestrator.voting.votes import gate, hard_vote, soft_vote

TARGETS = Targets(
    (
        Target("grade", "binary", ("low", "high"), auxiliary=True),
        Target("rude", "binary", ("no", "yes"), parent="grade", when=("high",)),
        Target("aim", "multiclass", ("self", "group", "other"), parent="rude", when=("yes",)),
        Target("ways", "multilabel", ("a", "b", "c"), parent="aim", when=("self", "other")),
        Target("kind", "binary", ("no", "yes"), parent="rude", when=("no",)),
    )
)
TREE = Targets(
    (
        *TARGETS.members[:2],
        Target(
            "aim",
            "multiclass",
            ("a", "b", "c"),
            parent="rude",
            when=("no", "yes"),
            under=(("no",), ("yes",), ("no", "yes")),
        ),
        Target(
            "ways",
            "multiclass",
            ("x", "y", "z"),
            parent="aim",
            when=("a", "b"),
            under=(("a",), ("b",), ("b",)),
        ),
        TARGETS.members[4],
    )
)
EVERY = tuple(range(9))
# For each voter, the columns that it predicts and those on which it votes.
ELECTORATES = {
    "alone": [(EVERY, EVERY)],
    "even": [(EVERY, EVERY)] * 4,
    "odd": [(EVERY, EVERY)] * 5,
    "specialists": [(EVERY, (1, 5)), (EVERY[1:], (2, 3, 4, 5)), ((6,), (6,)), (EVERY[1:], EVERY[1:7])],
    "several votes": [(EVERY, EVERY)] * 3,
    "nobody for a parent": [(EVERY, (1, 5, 6, 7)), ((1,), EVERY)],
}
VOTES = {("several votes", 0): (1, 3, 2, 2, 2, 1, 1, 1, 2), ("several votes", 2): (2,) * 9}


# Specialists answer single labels of `ways`, which nobody can where it is multi-class.
CASES = [(TARGETS, name) for name in ELECTORATES] + [
    (TREE, name) for name in ELECTORATES if name != "specialists"
]


@pytest.mark.parametrize(("targets", "electorate"), CASES)
@pytest.mark.parametrize("coarse", [True, False], ids=["many ties", "any values"])
@pytest.mark.parametrize("soft", [False, True], ids=["hard", "soft"])
def test_the_graph_votes_gates_and_calibrates_as_numpy_does(tmp_path, electorate, coarse, soft, targets):
    rng = np.random.default_rng(0)

    def drawn(*shape):
        return (rng.integers(1, 4, shape) / 4 if coarse else rng.uniform(0.01, 1, shape)).astype(np.float32)

    feed, ballots, voters = {}, [], []
    with (tmp_path / "weights").open("wb") as weights:
        graph = Graph(weights)
        for number, (predicted, voted) in enumerate(ELECTORATES[electorate]):
            member = Member(number, drawn(9), voted, VOTES.get((electorate, number), ()))
            matrix = np.full((3000, 9), np.nan, dtype=np.float32)
            matrix[:, predicted] = drawn(3000, len(predicted))
            # A model that overflows on a text abstains there.
            matrix[rng.random(3000) < 0.05] = np.nan
            name = graph.input(f"voter_{number}", TensorProto.FLOAT, ["batch", len(predicted)])
            feed[name] = matrix[:, predicted]
            ballots.append(member.ballot(matrix))
            voters.append(Voter(member, name, predicted))
        add_vote(graph, targets, voters, soft)
        slopes = {
            each.member.trial: drawn(9) * np.isin(EVERY, each.member.columns) * np.isin(EVERY, each.columns)
            for each in voters
        }
        calibration = Calibration({n: each.astype(float) for n, each in slopes.items()}, rng.normal(size=9))
        add_probabilities(graph, targets, voters, calibration)
    graph.save(tmp_path / "vote.onnx")
    gated, ungated, shares, probabilities = open_session(tmp_path / "vote.onnx").run(None, feed)
    vote = hard_vote(targets, ballots)
    vote = replace(vote, decisions=soft_vote(targets, ballots).decisions) if soft else vote
    expected = calibration.probabilities(targets, enumerate(each.probabilities for each in ballots))
    np.testing.assert_allclose(probabilities, expected, atol=1e-7)
    np.testing.assert_array_equal(ungated, vote.decisions)
    np.testing.assert_array_equal(gated, gate(targets, vote.decisions))
    np.testing.assert_array_equal(shares, vote.shares)


def test_rows_agree_when_every_label_of_the_target_is_the_same():
    one = np.zeros((4, 9), dtype=np.float32)
    one[:2, 2:5] = np.nan
    other = one.copy()
    other[0, 2:5], other[1, 5], other[2, 5:8], other[:, 0] = 0, 1, 1, 1
    assert agreement(TARGETS, one, other) == {"rude": 1, "aim": 0.75, "ways": 0.5, "kind": 1}
