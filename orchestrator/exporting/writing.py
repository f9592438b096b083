"""From a saved ensemble to an export."""

from pathlib import Path

from orchestrator.exporting.description import GRAPH, WEIGHTS, Description
from orchestrator.exporting.encoder_members import add_encoder_members
from orchestrator.exporting.graph import Graph
from orchestrator.exporting.ngram_members import add_ngram_members
from orchestrator.exporting.precisions import PRECISIONS
from orchestrator.exporting.vote import add_vote
from orchestrator.serving.manifest import Manifest


def write_export(ensemble: Path, export: Path, precision: str) -> None:
    """`export` is an empty folder."""
    manifest = Manifest.read(ensemble)
    with (export / WEIGHTS).open("wb") as weights:
        graph = Graph(weights)
        stored = PRECISIONS[precision](graph)
        token_inputs, voters = add_encoder_members(stored, ensemble, manifest, export)
        voters += add_ngram_members(graph, ensemble, manifest, export)
        add_vote(graph, manifest.targets, voters)
    graph.save(export / GRAPH)
    Description(
        manifest.task,
        manifest.targets,
        manifest.cleaning,
        manifest.text_columns,
        precision,
        token_inputs,
        reads_features=bool(manifest.ngram_members),
        table=manifest.table,
    ).write(export)
