"""Choosing, training and saving the student.

Its folder is a saved ensemble of one model and, for one target, a transformers model too.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification

from orchestrator.corpus.cleaning import BY_COLUMN, clean, is_paired
from orchestrator.distilling.calibrating import Withheld
from orchestrator.distilling.sizing import MOST_EPOCHS, TRAINING_PASSES, Outline
from orchestrator.ensembling.probabilities import Calibrated
from orchestrator.errors import SweepError, UserError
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
from orchestrator.storage.tensor_files import as_arrays, write_arrays
from orchestrator.storage.workspace import Workspace
from orchestrator.targets import Target, Targets
from orchestrator.training.checkpoints import DivergedError
from orchestrator.training.devices import Hardware
from orchestrator.training.fit import fit, predict, workable
from orchestrator.training.memory import MicroBatcher, TooLargeError, explaining_memory
from orchestrator.training.steps import Examples
from orchestrator.units import as_flag
from orchestrator.voting.cross_fitting import fit_thresholds
from orchestrator.voting.selection import Member
from orchestrator.voting.thresholds import Vector, is_collapsed

# The space whose one recipe is the student's.
SPACE = "student"
MOST_THRESHOLD_ROWS, ENOUGH_UNSEEN_ROWS = 2000, 500
PROBED_STEPS = 12
# Of the time that is left, since a few steps give only a rough pace.
PLANNED_SHARE = 0.85
# For saving the student.
AFTER_TRAINING_SECONDS = 3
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
    calibrated: Calibrated | None


@dataclass(frozen=True)
class Budget:
    seconds: float
    # By `time.monotonic`. None for no limit.
    deadline: float | None
    # The most, if the user gave any.
    epochs: int | None


def default_student(
    workspace: Workspace, rows: Rows, teacher: Manifest, model: str | None, prefix: str | None
) -> tuple[Outline, list[str]]:
    space = load_space(SPACE, [model] if model else [])
    space, notes = in_language_of(workspace, space, rows, teacher.cleaning)
    [name] = space.values("encoder")
    encoder = fetch_encoder(name, encoder_source(workspace, name))
    taught_with = (
        each.prefix for readers in teacher.readers.values() for each in readers if each.encoder == name
    )
    recipe = space.knowing({name: encoder}).first_recipe({})
    recipe = replace(recipe, prefix=next(taught_with, None) if prefix is None else prefix)
    return Outline(recipe, encoder, encoder.layers), notes


def train_student(
    recipe: Recipe,
    encoder: Encoder,
    teacher: Manifest,
    transfer_set: Rows,
    withheld: Withheld | None,
    budget: Budget,
    show: Callable[[float], None],
) -> Student:
    """`show` is called with the fraction complete."""
    targets, seed = teacher.targets, withheld.sweep.design.seed if withheld else 0
    recipe = replace(recipe, rows_per_epoch=max(len(transfer_set), LEAST_ROWS_PER_EPOCH))
    texts = clean([*transfer_set.texts, *(withheld.texts if withheld else ())], teacher.cleaning)
    window = encoder.window(recipe, is_paired(teacher.cleaning))
    tokens, learnt = tokenize(encoder.load_tokenizer(), texts, window), np.arange(len(transfer_set))
    examples = Examples(tokens, transfer_set.labels, transfer_set.soft_labels, learnt)
    # Rows that it has learnt are too easy, so they fit its thresholds only where the others are few.
    unseen = np.arange(len(learnt), len(texts))
    shuffled = np.random.default_rng(seed).permutation(learnt)
    seen = shuffled[: MOST_THRESHOLD_ROWS * (len(unseen) < ENOUGH_UNSEEN_ROWS)]

    def fitted(recipe: Recipe, on_progress: Callable[[float], None]) -> tuple[Network, Hardware]:
        torch.manual_seed(seed)
        network = pretrained_network(recipe, targets, encoder)
        _freeze_words(network)
        hardware = workable(Hardware.detect(), network, examples)
        draws = np.random.default_rng(seed)
        fit(network, recipe, examples, hardware, draws, on_progress, MicroBatcher(), checkpoint=None)
        return network, hardware

    try:
        with explaining_memory():
            if budget.deadline is not None:
                recipe = _in_time(recipe, fitted, budget, len(seen) + len(unseen))
            network, hardware = fitted(recipe, show)
            on_seen, on_unseen = (
                predict(network, tokens, rows, hardware, show, MicroBatcher()) for rows in (seen, unseen)
            )
    except (TooLargeError, DivergedError) as error:
        cause = "Memory ran out" if isinstance(error, TooLargeError) else "The loss stopped being a number"
        raise SweepError(f"{cause} in the student's training. {SMALLER}") from error
    truth, probabilities = (
        (withheld.labels, on_unseen) if withheld and not len(seen) else (transfer_set.labels[seen], on_seen)
    )
    thresholds = fit_thresholds(targets, truth, probabilities)
    notes = [f"It trained on {recipe.epochs * int(recipe.rows_per_epoch):,} rows, counting repeats."]
    notes += [cut_note(tokens.truncated, window, "the student")] if tokens.truncated else []
    if is_collapsed(targets, probabilities, thresholds):
        notes.append(f"The student learnt nothing: it gives every row the same answer. {SMALLER}")
    if not (found := withheld.calibration(teacher, on_unseen, thresholds) if withheld else None):
        notes.append(
            "It has no probabilities or operating points, which take labelled rows that it never saw."
        )
    notes += (
        f"Warning: {each.warning.message}" for each in (found.points if found else ()) if not each.reachable
    )
    return Student(recipe, encoder, network.cpu(), thresholds, tokens.truncated, notes, found)


def _freeze_words(network: Network) -> None:
    """They are up to four fifths of a small encoder's weights, and every step would rewrite them all."""
    for name, module in network.towers.named_modules():
        if name.endswith("word_embeddings"):
            module.requires_grad_(False)


def _in_time(
    recipe: Recipe,
    fitted: Callable[[Recipe, Callable[[float], None]], object],
    budget: Budget,
    predicted: int,
) -> Recipe:
    """With as much training as a few timed steps say will fit."""
    ends: list[float] = []
    probe = replace(recipe, epochs=1, rows_per_epoch=PROBED_STEPS * recipe.batch_size)
    # The same batches twice, since a CPU's first step of each shape also compiles its products.
    fitted(probe, lambda _: None)
    fitted(probe, lambda _: ends.append(time.monotonic()))
    per_row, per_epoch = float(np.diff(ends).mean()) / recipe.batch_size, int(recipe.rows_per_epoch)
    left = budget.deadline - time.monotonic() - AFTER_TRAINING_SECONDS if budget.deadline else 0
    rows = int(PLANNED_SHARE * left / per_row - predicted / TRAINING_PASSES)
    if rows < min(per_epoch, LEAST_ROWS_PER_EPOCH) / 2:
        needed = budget.seconds - left + (2 * per_epoch + predicted) * per_row
        raise UserError(
            f"The budget leaves no time to train the student. Give --time-budget {as_flag(needed)}."
        )
    rows = min(rows, (budget.epochs or MOST_EPOCHS) * per_epoch)
    epochs = -(-rows // per_epoch)
    return replace(recipe, epochs=epochs, rows_per_epoch=rows // epochs)


def save_as_ensemble(folder: Path, student: Student, teacher: Manifest) -> None:
    every = range(teacher.targets.width)
    columns = tuple(column for output in student.network.outputs for column in every[output.columns])
    saved = SavedMember(Member(0, student.thresholds, columns), student.recipe, encoder=0, folds=(0,))
    described = teacher.task, teacher.targets, teacher.cleaning, teacher.text_columns
    manifest = Manifest(*described, members=(saved,), table=teacher.table)
    if found := student.calibrated:
        manifest = replace(manifest, calibration=found.calibration, operating_points=found.points)
    manifest.write(folder)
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
