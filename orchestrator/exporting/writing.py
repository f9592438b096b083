"""From a saved ensemble to an export."""

import shutil
from pathlib import Path

import numpy as np
from onnx import TensorProto

from orchestrator.exporting.calibration import add_probabilities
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
from orchestrator.models.encoders import Encoder
from orchestrator.models.linear import Linear
from orchestrator.recipe import Features, reads_ngrams
from orchestrator.serving.manifest import (
    LinearMember,
    Manifest,
    NgramMember,
    encoder_folder,
    vocabulary_file,
    weights_file,
)
from orchestrator.targets import Matrix, Targets


def write_export(ensemble: Path, export: Path, precision: str, trust_code: bool = False) -> None:
    """`export` is an empty folder."""
    manifest = Manifest.read(ensemble)
    manifest.allow_code(ensemble, trust_code)
    with (export / WEIGHTS).open("wb") as weights:
        graph = Graph(weights)
        stored = PRECISIONS[precision](graph)
        token_inputs, voters, vectors = add_encoder_members(stored, ensemble, manifest, export)
        voters += _add_linear_members(graph, ensemble, manifest, export, vectors)
        add_vote(graph, manifest.targets, voters, manifest.soft)
        if manifest.calibration:
            add_probabilities(graph, manifest.targets, voters, manifest.calibration)
    graph.save(export / GRAPH)
    Description(
        manifest.task,
        manifest.targets,
        manifest.cleaning,
        manifest.text_columns,
        precision,
        token_inputs,
        reads_features=manifest.reads_ngrams,
        table=manifest.table,
        calibrated=manifest.calibrated,
        operating_points=manifest.operating_points,
    ).write(export)


def _add_linear_members(
    graph: Graph,
    ensemble: Path,
    manifest: Manifest,
    export: Path,
    vectors: dict[tuple[int, Features], list[str]],
) -> list[Voter]:
    """Also writes the vocabulary. The heads are never quantized: they read small differences of vectors."""
    ids = values = ""
    if manifest.reads_ngrams:
        shutil.copyfile(vocabulary_file(ensemble), export / VOCABULARY)
        ids = graph.input(FEATURE_IDS, TensorProto.INT64, ["batch", "entries"])
        values = graph.input(FEATURE_VALUES, TensorProto.FLOAT, ["batch", "entries"])
        values = graph.op("Unsqueeze", values, integers(1))
    voters, columns = [], tuple(range(manifest.targets.width))
    linear: list[LinearMember | NgramMember] = [*manifest.linear_members, *manifest.ngram_members]
    for saved in linear:
        features = saved.features if isinstance(saved, LinearMember) else []
        dense = features and graph.op("Concat", *(each for key in features for each in vectors[key]), axis=1)
        width = sum(
            Encoder.read(encoder_folder(ensemble, n)).width * len(each.depths) for n, each in features
        )
        for fold in saved.folds:
            model = Linear.load(weights_file(ensemble, saved.member.trial, fold))
            logits = graph.constant(model.bias)
            if dense:
                logits = graph.op("Add", graph.op("MatMul", dense, model.weights[:width]), logits)
            if reads_ngrams(saved.recipe):
                logits = graph.op("Add", _ngram_logits(graph, model.weights[width:], ids, values), logits)
            voters.append(Voter(saved.member, _probabilities(graph, manifest.targets, logits), columns))
    return voters


def _probabilities(graph: Graph, targets: Targets, logits: str) -> str:
    blocks = []
    for target in targets:
        columns = targets.columns(target)
        block = graph.op("Slice", logits, integers(columns.start), integers(columns.stop), integers(1))
        blocks.append(graph.op("Softmax" if target.kind == "multiclass" else "Sigmoid", block))
    return graph.op("Concat", *blocks, axis=1)


def _ngram_logits(graph: Graph, weights: Matrix, ids: str, values: str) -> str:
    op = graph.op
    # Half precision holds them exactly. The row of zeros is for padding to name when there are no features.
    table = np.pad(weights.astype(np.float16), [(0, 1), (0, 0)])
    rows = op("Cast", op("Gather", table, ids), to=TensorProto.FLOAT)
    return op("Squeeze", op("MatMul", values, rows), integers(1))
