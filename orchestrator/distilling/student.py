"""Choosing, training and saving the student.

Its folder is a saved ensemble of one model and, for one target, a transformers model too.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification

from orchestrator.corpus.cleaning import BY_COLUMN, clean, is_paired
from orchestrator.errors import SweepError
from orchestrator.models.backbones import copy_encoder
from orchestrator.models.encoders import Encoder
from orchestrator.models.fetching import fetch_encoder
from orchestrator.models.network import Network, pretrained_network
from orchestrator.models.pretrained import load_config
from orchestrator.models.tokenization import cut_note
from orchestrator.models.tokens import tokenize
from orchestrator.recipe import Recipe
from orchestrator.rows import Rows
from orchestrator.search.adapting import in_language_of
from orchestrator.search.job_builder import encoder_source
from orchestrator.search.sizing import LEAST_ROWS_PER_EPOCH
from orchestrator.search.space_files import load_space
from orchestrator.serving.manifest import Manifest, SavedMember, encoder_folder, weights_file
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.tensor_files import as_arrays, write_arrays
from orchestrator.storage.workspace import Workspace
from orchestrator.targets import Target, Targets
from orchestrator.training.checkpoints import DivergedError
from orchestrator.training.devices import Hardware
from orchestrator.training.fit import fit, predict, workable
from orchestrator.training.memory import MicroBatcher, TooLargeError, explaining_memory
from orchestrator.training.steps import Examples
from orchestrator.voting.cross_fitting import fit_thresholds
from orchestrator.voting.selection import Member
from orchestrator.voting.thresholds import Vector, is_collapsed

# The space whose one recipe is the student's.
SPACE = "student"
MOST_THRESHOLD_ROWS = 20_000
SMALLER = "Its recipe suits a small encoder: try a smaller --model."

# Our head is theirs: linear, tanh and linear, at the first token.
BERT_HEAD = ("bert.pooler.dense", "classifier")
ROBERTA_HEAD = ("classifier.dense", "classifier.out_proj")


@dataclass(frozen=True)
class Student:
    recipe: Recipe
    encoder: Encoder
    network: Network
    thresholds: Vector
    # How many of its texts were too long to be read whole.
    cut: int
    # What the user should know about its training.
    notes: list[str]


def choose_student(
    workspace: Workspace, sweep: Sweep, teacher: Manifest, model: str | None, prefix: str | None
) -> tuple[Recipe, Encoder, list[str]]:
    space = load_space(SPACE, [model] if model else [])
    space, notes = in_language_of(workspace, space, sweep.train, sweep.cleaning)
    [name] = space.values("encoder")
    encoder = fetch_encoder(name, encoder_source(workspace, name))
    taught_with = (
        each.prefix for readers in teacher.readers.values() for each in readers if each.encoder == name
    )
    recipe = space.knowing({name: encoder}).first_recipe({})
    return replace(recipe, prefix=next(taught_with, None) if prefix is None else prefix), encoder, notes


def train_student(
    recipe: Recipe, encoder: Encoder, sweep: Sweep, transfer_set: Rows, show: Callable[[float], None]
) -> Student:
    """`show` is called with the fraction complete."""
    recipe = replace(recipe, rows_per_epoch=max(len(transfer_set), LEAST_ROWS_PER_EPOCH))
    texts = clean(transfer_set.texts, sweep.cleaning)
    window = encoder.window(recipe, is_paired(sweep.cleaning))
    tokens = tokenize(encoder.load_tokenizer(), texts, window)
    examples = Examples(tokens, transfer_set.labels, transfer_set.soft_labels, np.arange(len(transfer_set)))
    torch.manual_seed(sweep.design.seed)
    rng = np.random.default_rng(sweep.design.seed)
    try:
        with explaining_memory():
            network = pretrained_network(recipe, sweep.targets, encoder)
            hardware = workable(Hardware.detect(), network, examples)
            fit(network, recipe, examples, hardware, rng, show, MicroBatcher(), checkpoint=None)
            rows = rng.permutation(len(transfer_set))[:MOST_THRESHOLD_ROWS]
            probabilities = predict(network, tokens, rows, hardware, show, MicroBatcher())
    except (TooLargeError, DivergedError) as error:
        cause = "Memory ran out" if isinstance(error, TooLargeError) else "The loss stopped being a number"
        raise SweepError(f"{cause} in the student's training. {SMALLER}") from error
    thresholds = fit_thresholds(sweep.targets, transfer_set.labels[rows], probabilities)
    notes = [cut_note(tokens.truncated, window, "the student")] if tokens.truncated else []
    if is_collapsed(sweep.targets, probabilities, thresholds):
        notes.append(f"The student learnt nothing: it gives every row the same answer. {SMALLER}")
    return Student(recipe, encoder, network.cpu(), thresholds, tokens.truncated, notes)


def save_as_ensemble(folder: Path, student: Student, teacher: Manifest) -> None:
    every = range(teacher.targets.width)
    columns = tuple(column for output in student.network.outputs for column in every[output.columns])
    saved = SavedMember(Member(0, student.thresholds, columns), student.recipe, encoder=0, folds=(0,))
    described = teacher.task, teacher.targets, teacher.cleaning, teacher.text_columns
    Manifest(*described, members=(saved,), table=teacher.table).write(folder)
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
    if student.recipe.prefix:
        notes.append(f"Put {student.recipe.prefix!r} before each text that you give a pipeline.")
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
    if config.type_vocab_size > 1:
        # Not every tokenizer's class gives a pair's segments unless it is told to.
        names = ["input_ids", "token_type_ids", "attention_mask"]
        tokenizer.model_input_names = tokenizer.init_kwargs["model_input_names"] = names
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
