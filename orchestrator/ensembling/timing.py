"""What each candidate would cost at prediction, from timing its parts on one core with untrained weights."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from orchestrator.corpus.cleaning import clean, is_paired
from orchestrator.ensembling.candidates import Candidate, tfidf_folder
from orchestrator.metrics import Floats
from orchestrator.models.backbones import Stages
from orchestrator.models.batch import Batch
from orchestrator.models.encoders import Encoder, damaged_encoder_files
from orchestrator.models.network import pretrained_network
from orchestrator.models.packed import pack
from orchestrator.models.stacked import shape_of
from orchestrator.models.tfidf import Vocabulary
from orchestrator.models.tokenization import Window, WindowTokenizer
from orchestrator.models.tokens import Tokens
from orchestrator.recipe import Features, LinearRecipe, OutsideRecipe, Recipe, reads_ngrams
from orchestrator.serving.fold_models import FoldModels, Shape
from orchestrator.serving.manifest import vocabulary_file
from orchestrator.serving.speed import by_length, seconds
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.training.devices import CPU, one_core
from orchestrator.training.ngrams import Ngrams
from orchestrator.voting.costs import Cost

# A batch has about this many characters, and so enough tokens to keep the arithmetic busy.
BATCH_CHARACTERS = 1500
REPEATS, SLOW_SECONDS = 3, 0.1


class Timer:
    def __init__(self, texts: Sequence[str], cleaning: Sequence[str]) -> None:
        typical, long = clean(by_length(texts, [0.5, 0.95]), cleaning)
        self._samples = [
            [typical],
            [long],
            [typical] * int(np.clip(BATCH_CHARACTERS // (len(typical) + 1), 1, 16)),
        ]
        self._paired = is_paired(cleaning)

    def of(self, call: Callable[[Any], object], inputs: Sequence[Any] | None = None) -> Floats:
        """As a `Cost` has them. `inputs` stand for the sample texts."""
        found = []
        for given, texts in zip(inputs or self._samples, self._samples, strict=True):
            times = [seconds(call, given)]
            while len(times) < REPEATS and times[-1] < SLOW_SECONDS:
                times.append(seconds(call, given))
            found.append(np.median(times) / len(texts))
        return np.array(found)

    def trunk(
        self, encoder: Encoder, window: Window, depths: Iterable[int]
    ) -> dict[int, tuple[Floats, list[Batch]]]:
        """By depth: the cost of getting there from the texts, and the samples' states."""
        tokenizer = WindowTokenizer.of(encoder.load_tokenizer(), window)

        def tokens(texts: list[str]) -> Batch:
            return Tokens.of(tokenizer, texts).batch(np.arange(len(texts)))

        found = {0: (self.of(tokens), list(map(tokens, self._samples)))}
        if above := sorted(set(depths) - {0}):
            (spent, batches), stages = found[0], Stages(encoder, above).eval()
            pack(stages)
            for depth, part in zip(above, stages.parts, strict=True):
                outputs: dict[int, Batch] = {}
                spent = spent + self.of(partial(_through, part, outputs), batches)
                batches = [outputs[id(each)] for each in batches]
                found[depth] = spent, batches
        return found

    def window(self, encoder: Encoder, reader: Recipe | Features) -> Window:
        return encoder.window(reader, self._paired)


def _through(part: torch.nn.Module, outputs: dict[int, Batch], batch: Batch) -> None:
    outputs[id(batch)] = Batch(part(batch).float(), batch.mask)


def candidate_costs(sweep: Sweep, candidates: Iterable[Candidate]) -> dict[int, Cost] | None:
    """None if an encoder has been deleted from the workspace's cache, or predictions come from outside."""
    workspace, timer, listed = (
        Workspace.holding(sweep),
        Timer(sweep.train.texts, sweep.cleaning),
        list(candidates),
    )
    reads: dict[int, list[tuple[tuple[Encoder, Window], int]]] = {}
    for each in listed:
        folders = list(map(workspace.encoder_folder, each.trial.encoder_keys.values() if each.trial else ()))
        if isinstance(each.recipe, OutsideRecipe) or any(map(damaged_encoder_files, folders)):
            return None
        readers = each.recipe.features if isinstance(each.recipe, LinearRecipe) else [each.recipe]
        reads[each.number] = [
            ((encoder, timer.window(encoder, reader)), encoder.depth_of(reader))
            for encoder, reader in zip(map(Encoder.read, folders), readers, strict=False)
            if isinstance(reader, Recipe | Features)
        ]
    depths: dict[tuple[Encoder, Window], set[int]] = {}
    for key, depth in (pair for own in reads.values() for pair in own):
        depths.setdefault(key, set()).add(depth)
    costs: dict[int, Cost] = {}
    tuned: dict[Hashable, Floats] = {}
    ngrams = None
    with one_core(), torch.no_grad():
        trunks = {key: timer.trunk(*key, own) for key, own in depths.items()}
        for each in listed:
            shared: dict[Hashable, Floats] = {key: trunks[key][depth][0] for key, depth in reads[each.number]}
            own = np.zeros(3)
            if isinstance(recipe := each.recipe, Recipe):
                [(key, depth)] = reads[each.number]
                alike = key, key[0].split(recipe), recipe.pooling, recipe.head, len(each.folds)
                if alike not in tuned:
                    shape = Shape(recipe, sweep.targets, key[0], CPU)
                    tuned[alike] = _networks_cost(timer, shape, len(each.folds), trunks[key][depth][1])
                own = tuned[alike]
            elif reads_ngrams(recipe):
                path = Ngrams(sweep).vocabulary_file() if each.trial else vocabulary_file(tfidf_folder(sweep))
                shared["n-grams"] = ngrams = (
                    timer.of(Vocabulary.load(path).features) if ngrams is None else ngrams
                )
            costs[each.number] = Cost(shared, own)
    return costs


def _networks_cost(timer: Timer, shape: Shape, count: int, batches: list[Batch]) -> Floats:
    # Several, where they would be stacked, since one model's weights would stay in the cache.
    built = count if shape_of(shape.recipe, shape.encoder) else 1
    weights = pretrained_network(shape.recipe, shape.targets, shape.encoder).state_dict()
    models = FoldModels(shape, [lambda: weights] * built)
    return (
        timer.of(lambda batch: models.probabilities([(np.arange(len(batch.mask)), batch)]), batches)
        * count
        / built
    )
