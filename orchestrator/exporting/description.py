"""An export's folder, and the JSON file that describes its graph. docs/serving.md has the format."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from orchestrator.errors import UserError
from orchestrator.models.tokenization import PairTemplate, Window
from orchestrator.rows import TrainingTable
from orchestrator.storage.files import check_format, damage_of, is_whole, read_json, reading, write_json
from orchestrator.targets import Targets
from orchestrator.voting.operating_points import OperatingPoint

FORMAT = 4
DESCRIPTION = "export.json"
GRAPH = "model.onnx"
WEIGHTS = "model.onnx.data"
VOCABULARY = "tfidf.safetensors"
FEATURE_IDS, FEATURE_VALUES = "feature_ids", "feature_values"
# A `max_characters` that cuts no text, since its tail is read too.
NO_LIMIT = 2**31 - 1
EXPORT_AGAIN = "Copy the whole folder again, or run `export` again with a new folder for -o."
OUTPUTS = {
    "decisions": "1 where the vote chose the column, else 0; NaN where the parent's vote leaves no label",
    "ungated_decisions": "the same, with each child answered whatever its parent's vote",
    "shares": "the fraction of voters that chose the column, ungated",
}
PROBABILITIES = {"probabilities": "calibrated, with a column for each entry of probability_columns"}


@dataclass(frozen=True)
class TokenInput:
    """The texts as one tokenizer gives them, for one window."""

    # A number, so that the JSON file can name no path outside the folder.
    number: int
    # None in format 1, whose tokenizer's own truncation says it all.
    window: Window | None
    pair: PairTemplate | None = None

    @property
    def ids(self) -> str:
        return f"input_ids_{self.number}"

    @property
    def mask(self) -> str:
        return f"attention_mask_{self.number}"

    @property
    def segments(self) -> str:
        return f"token_type_ids_{self.number}"

    @property
    def tokenizer(self) -> str:
        return f"tokenizers/{self.number}.json"

    def to_json(self) -> dict[str, Any]:
        window = self.window
        return {
            **asdict(self),
            "max_characters": window.max_characters if window and window.truncation == "head" else NO_LIMIT,
            "tokenizer": self.tokenizer,
            "ids": self.ids,
            "mask": self.mask,
            "segments": self.pair and self.segments,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "TokenInput":
        window, pair = stored.get("window"), stored.get("pair")
        if pair:
            start, separator, end = (tuple(pair[key]) for key in ("start", "separator", "end"))
            pair = PairTemplate(start, separator, end, pair["first_segment"])
        return cls(int(stored["number"]), window and Window(**window), pair)


@dataclass(frozen=True)
class Description:
    task: str
    targets: Targets
    cleaning: tuple[str, ...]
    text_columns: tuple[str, ...]
    precision: str
    token_inputs: tuple[TokenInput, ...]
    reads_features: bool
    table: TrainingTable
    calibrated: bool = False
    operating_points: tuple[OperatingPoint, ...] = ()

    @property
    def outside(self) -> list[str]:
        return []

    def write(self, folder: Path) -> None:
        columns = [
            {"target": target.name, "label": label}
            for target in self.targets
            for label in target.labels[-target.width :]
        ]
        by_label = [{"target": t.name, "label": label} for t in self.targets.scored for label in t.labels]
        features = {"vocabulary": VOCABULARY, "ids": FEATURE_IDS, "values": FEATURE_VALUES}
        described = {
            "format": FORMAT,
            "task": self.task,
            "precision": self.precision,
            "text_columns": self.text_columns,
            "cleaning": self.cleaning,
            "token_inputs": [each.to_json() for each in self.token_inputs],
            "feature_input": features if self.reads_features else None,
            "outputs": OUTPUTS | (PROBABILITIES if self.calibrated else {}),
            "columns": columns,
            "probability_columns": by_label if self.calibrated else None,
            "operating_points": [point.to_json() for point in self.operating_points],
            "targets": self.targets.to_json(),
            "training_table": asdict(self.table),
        }
        write_json(folder / DESCRIPTION, described)

    @classmethod
    def read(cls, folder: Path) -> "Description":
        """Also checks that the other files are all there."""
        path = folder / DESCRIPTION
        if not is_export(folder):
            raise UserError(
                f"{folder} is not an export: it has no {DESCRIPTION}. "
                "Give the folder that `orchestrator export` wrote."
            )
        stored = read_json(path, EXPORT_AGAIN)
        with reading(path, EXPORT_AGAIN):
            check_format(path, stored["format"], FORMAT)
            read = cls(
                stored["task"],
                Targets.from_json(stored["targets"]),
                tuple(stored["cleaning"]),
                tuple(stored["text_columns"]),
                stored["precision"],
                tuple(map(TokenInput.from_json, stored["token_inputs"])),
                stored["feature_input"] is not None,
                TrainingTable.from_json(stored["training_table"] if stored["format"] > 1 else {}),
                bool(stored.get("probability_columns")),
                tuple(map(OperatingPoint.from_json, stored.get("operating_points", ()))),
            )
        tokenizers = (each.tokenizer for each in read.token_inputs)
        parts = [folder / part for part in (GRAPH, WEIGHTS, *tokenizers, *[VOCABULARY] * read.reads_features)]
        if damaged := [part for part in parts if not is_whole(part)]:
            raise UserError(f"{damage_of(damaged)} {EXPORT_AGAIN}")
        return read


def is_export(folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file()
