"""What `ensemble` reports."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from orchestrator.ensembling.choice import Choice
from orchestrator.ensembling.heldout import SplitResult
from orchestrator.targets import Targets

SYSTEMS = {
    "hard_vote": "Hard vote (saved)",
    "soft_vote": "Soft vote",
    "best_trial": "Best single trial",
    "one_model": "One of its models (mean)",
    "tfidf": "TF-IDF",
}


@dataclass(frozen=True)
class Result:
    task: str
    path: Path
    targets: Targets
    choice: Choice
    heldout: dict[str, SplitResult]

    def to_json(self) -> dict[str, Any]:
        """docs/commands.md names these keys, so they stay."""
        trials = (self.choice.candidates[member.trial] for member in self.choice.members)
        own = self.of_system("hard_vote")
        for split, result in self.heldout.items():
            for target, scores in result.scores.items():
                own["heldout"][split][target]["labels"] = asdict(scores)["per_label"]
        return {
            "task": self.task,
            "path": str(self.path),
            "members": [{"trial": t.number, "score": t.score, "recipe": t.recipe.settings()} for t in trials],
            **own,
            "encoder_beats_tfidf": self.choice.verdict is None,
            "comparisons": {system: self.of_system(system) for system in SYSTEMS if system != "hard_vote"},
        }

    def of_system(self, system: str) -> dict[str, Any]:
        return {
            "estimate": {name: each.score for name, each in self.choice.estimates.get(system, {}).items()},
            "heldout": {
                split: {name: asdict(each) for name, each in result.systems[system].items()}
                for split, result in self.heldout.items()
            },
        }
