"""The student's folder: a saved ensemble of one model and, for one target, a transformers model too."""

from dataclasses import replace
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification

from orchestrator.corpus.cleaning import BY_COLUMN, is_paired
from orchestrator.distilling.student import Student
from orchestrator.models.backbones import copy_encoder
from orchestrator.models.pretrained import load_config
from orchestrator.serving.manifest import Manifest, SavedMember, encoder_folder, weights_file
from orchestrator.storage.tensor_files import as_arrays, write_arrays
from orchestrator.targets import Target, Targets
from orchestrator.voting.selection import Member

# Our head is theirs: linear, tanh and linear, at the first token.
BERT_HEAD = ("bert.pooler.dense", "classifier")
ROBERTA_HEAD = ("classifier.dense", "classifier.out_proj")


def save_as_ensemble(folder: Path, student: Student, teacher: Manifest) -> None:
    every = range(teacher.targets.width)
    columns = tuple(column for output in student.network.outputs for column in every[output.columns])
    saved = SavedMember(Member(0, student.thresholds, columns), student.recipe, encoder=0, folds=(0,))
    replace(teacher, members=(saved,), ngram_members=()).write(folder)
    copy_encoder(student.encoder, encoder_folder(folder, 0), depth=0)
    weights = weights_file(folder, 0, 0)
    weights.parent.mkdir()
    write_arrays(weights, as_arrays(student.network.state_dict()))


def suits_transformers(student: Student, teacher: Manifest) -> bool:
    """Other families' classifiers have heads of their own shapes, and a pipeline takes two texts at most."""
    columns = len(teacher.text_columns) if is_paired(teacher.cleaning) else 1
    return student.encoder.is_bert and len(teacher.targets.scored) == 1 and columns <= 2


def pipeline_notes(student: Student, teacher: Manifest) -> list[str]:
    """What a pipeline must be given, and where its labels can differ."""
    notes, columns = [], teacher.text_columns
    if steps := [step for step in teacher.cleaning if step != BY_COLUMN]:
        notes.append(f"A pipeline leaves out the task's cleaning ({', '.join(steps)}): do that first.")
    if is_paired(teacher.cleaning):
        notes.append(f"Give a pipeline {columns[0]} as `text`, and {columns[1]} as `text_pair`.")
    elif len(columns) > 1:
        notes.append(f"Give a pipeline these columns, a line each: {', '.join(columns)}.")
    if student.cut and student.recipe.truncation != "head":
        notes.append("A pipeline reads only the start of a long text, and may label it otherwise.")
    return notes


def save_for_transformers(folder: Path, student: Student, targets: Targets) -> None:
    [target] = targets.scored
    config, network = load_config(student.encoder.folder), student.network
    config.id2label = dict(enumerate(target.labels))
    config.label2id = {label: index for index, label in enumerate(target.labels)}
    config.problem_type = f"{'multi' if target.kind == 'multilabel' else 'single'}_label_classification"
    model = AutoModelForSequenceClassification.from_config(config, dtype=torch.float32)
    hidden, last = BERT_HEAD if config.model_type == "bert" else ROBERTA_HEAD
    weight, bias = _last_layer(student, target, targets.columns(target))
    model.load_state_dict(
        {
            **network.towers[0].get_submodule("model").state_dict(prefix=f"{model.base_model_prefix}."),
            **network.head.get_submodule("hidden.0").state_dict(prefix=f"{hidden}."),
            f"{last}.weight": weight,
            f"{last}.bias": bias,
        }
    )
    model.save_pretrained(folder)
    tokenizer = student.encoder.load_tokenizer()
    tokenizer.model_max_length = student.encoder.window(student.recipe, paired=False).max_tokens
    tokenizer.save_pretrained(folder)


def _last_layer(student: Student, target: Target, columns: slice) -> tuple[torch.Tensor, torch.Tensor]:
    """With the thresholds in its bias, so that the top label, or a score of one half, is the decision."""
    layer = student.network.head.get_submodule("last.0").state_dict()
    thresholds = torch.tensor(student.thresholds[columns])
    if target.kind == "multiclass":
        return layer["weight"], layer["bias"] - thresholds.log()
    weight, bias = layer["weight"], layer["bias"] - thresholds.logit(eps=1e-7)
    if target.kind == "multilabel":
        return weight, bias
    return torch.cat([torch.zeros_like(weight), weight]), torch.cat([torch.zeros_like(bias), bias])
