"""The student's folder: a saved ensemble of one model and, for one target, a transformers model too."""

from dataclasses import replace
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification

from orchestrator.distilling.student import Student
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
    student.encoder.copy(encoder_folder(folder, 0), layers=0)
    weights = weights_file(folder, 0, 0)
    weights.parent.mkdir()
    write_arrays(weights, as_arrays(student.network.state_dict()))


def save_for_transformers(folder: Path, student: Student, targets: Targets) -> None:
    [target] = targets.scored
    config, network = student.encoder.load_config(), student.network
    config.id2label = dict(enumerate(target.labels))
    config.label2id = {label: place for place, label in enumerate(target.labels)}
    config.problem_type = f"{'multi' if target.kind == 'multilabel' else 'single'}_label_classification"
    model = AutoModelForSequenceClassification.from_config(config, dtype=torch.float32)
    hidden, last = BERT_HEAD if config.model_type == "bert" else ROBERTA_HEAD
    weight, bias = _last_layer(student, target, targets.columns(target))
    model.load_state_dict(
        {
            **network.towers[0].get_submodule("model").state_dict(prefix=f"{model.base_model_prefix}."),
            **network.head.hidden[0].state_dict(prefix=f"{hidden}."),
            f"{last}.weight": weight,
            f"{last}.bias": bias,
        }
    )
    model.save_pretrained(folder)
    tokenizer = student.encoder.load_tokenizer()
    tokenizer.model_max_length = student.encoder.max_tokens(student.recipe)
    tokenizer.save_pretrained(folder)


def _last_layer(student: Student, target: Target, columns: slice) -> tuple[torch.Tensor, torch.Tensor]:
    """With the thresholds in its bias, so that the top label, or a score of one half, is the decision."""
    layer, thresholds = student.network.head.last[0].state_dict(), torch.tensor(student.thresholds[columns])
    if target.kind == "multiclass":
        return layer["weight"], layer["bias"] - thresholds.log()
    weight, bias = layer["weight"], layer["bias"] - thresholds.logit(eps=1e-7)
    if target.kind == "multilabel":
        return weight, bias
    return torch.cat([torch.zeros_like(weight), weight]), torch.cat([torch.zeros_like(bias), bias])
