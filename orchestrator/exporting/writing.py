"""From a saved ensemble to an export."""

import shutil
from pathlib import Path

import numpy as np
from onnx import TensorProto

from orchestrator.exporting.description import (
    FEATURE_IDS,
    FEATURE_VALUES,
    GRAPH,
    VOCABULARY,
    WEIGHTS,
    Description,
)
from orchestrator.exporting.encoder_members import add_encoder_members
from orchestrator.exporting.graph import PRECISIONS, Graph, integers
from orchestrator.exporting.vote import Voter, add_vote
from orchestrator.models.tfidf import Linear
from orchestrator.serving.manifest import Manifest, vocabulary_file, weights_file
from orchestrator.targets import Targets


def write_export(ensemble: Path, export: Path, precision: str, trust_code: bool = False) -> None:
    """`export` is an empty folder."""
    manifest = Manifest.read(ensemble)
    manifest.allow_code(ensemble, trust_code)
    with (export / WEIGHTS).open("wb") as weights:
        graph = Graph(weights)
        stored = PRECISIONS[precision](graph)
        token_inputs, voters = add_encoder_members(stored, ensemble, manifest, export)
        voters += _add_ngram_members(graph, ensemble, manifest, export)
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


def _add_ngram_members(graph: Graph, ensemble: Path, manifest: Manifest, export: Path) -> list[Voter]:
    """Also writes the vocabulary."""
    if not manifest.ngram_members:
        return []
    shutil.copyfile(vocabulary_file(ensemble), export / VOCABULARY)
    ids = graph.input(FEATURE_IDS, TensorProto.INT64, ["batch", "entries"])
    values = graph.input(FEATURE_VALUES, TensorProto.FLOAT, ["batch", "entries"])
    values = graph.op("Unsqueeze", values, integers(1))
    voters, columns = [], tuple(range(manifest.targets.width))
    for saved in manifest.ngram_members:
        for fold in saved.folds:
            model = Linear.load(weights_file(ensemble, saved.member.trial, fold))
            probabilities = _probabilities(graph, manifest.targets, _logits(graph, model, ids, values))
            voters.append(Voter(saved.member, probabilities, columns))
    return voters


def _probabilities(graph: Graph, targets: Targets, logits: str) -> str:
    blocks = []
    for target in targets:
        columns = targets.columns(target)
        block = graph.op("Slice", logits, integers(columns.start), integers(columns.stop), integers(1))
        blocks.append(graph.op("Softmax" if target.kind == "multiclass" else "Sigmoid", block))
    return graph.op("Concat", *blocks, axis=1)


def _logits(graph: Graph, model: Linear, ids: str, values: str) -> str:
    op = graph.op
    # Half precision holds them exactly. The row of zeros is for padding to name when there are no features.
    table = np.pad(model.weights.astype(np.float16), [(0, 1), (0, 0)])
    weights = op("Cast", op("Gather", table, ids), to=TensorProto.FLOAT)
    return op("Add", op("Squeeze", op("MatMul", values, weights), integers(1)), model.bias)
