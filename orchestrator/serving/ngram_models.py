"""Running a saved ensemble's TF-IDF models, which share one vocabulary."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.ngrams.features import Vocabulary
from orchestrator.ngrams.linear import Linear
from orchestrator.serving.manifest import Manifest, vocabulary_file, weights_file
from orchestrator.targets import Matrix


class NgramModels:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.targets = manifest.targets
        self.vocabulary = Vocabulary.load(vocabulary_file(folder))
        self.models = {
            (saved.member.trial, fold): Linear.load(weights_file(folder, saved.member.trial, fold))
            for saved in manifest.ngram_members
            for fold in saved.folds
        }

    def answer(self, texts: Sequence[str]) -> list[tuple[tuple[int, int], Matrix]]:
        features = self.vocabulary.features(texts)
        return [(key, model.probabilities(self.targets, features)) for key, model in self.models.items()]
