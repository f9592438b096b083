"""An export's folder, and the JSON file that describes its graph. docs/serving.md has the format."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from orchestrator.errors import UserError
from orchestrator.rows import TrainingTable
from orchestrator.storage.files import check_format, damage_of, is_whole, read_json, reading, write_json
from orchestrator.targets import Targets

FORMAT = 2
DESCRIPTION = "export.json"
GRAPH = "model.onnx"
WEIGHTS = "model.onnx.data"
VOCABULARY = "tfidf.safetensors"
FEATURE_IDS, FEATURE_VALUES = "feature_ids", "feature_values"
EXPORT_AGAIN = "Copy the whole folder again, or run `export` again with a new folder for -o."
OUTPUTS = {
    "decisions": "1 where the vote chose the column, else 0; NaN where the parent's vote leaves no label",
    "ungated_decisions": "the same, with each child answered whatever its parent's vote",
    "shares": "the fraction of voters that chose the column, ungated",
}


@dataclass(frozen=True)
class TokenInput:
    """The texts as one tokenizer gives them, cut to one length."""

    # A number, so that the JSON file can name no path outside the folder.
    number: int
    max_characters: int

    @property
    def ids(self) -> str:
        return f"input_ids_{self.number}"

    @property
    def mask(self) -> str:
        return f"attention_mask_{self.number}"

    @property
    def tokenizer(self) -> str:
        return f"tokenizers/{self.number}.json"

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "tokenizer": self.tokenizer, "ids": self.ids, "mask": self.mask}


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

    def write(self, folder: Path) -> None:
        columns = [
            {"target": target.name, "label": label}
            for target in self.targets
            for label in target.labels[-target.width :]
        ]
        features = {"vocabulary": VOCABULARY, "ids": FEATURE_IDS, "values": FEATURE_VALUES}
        described = {
            "format": FORMAT,
            "task": self.task,
            "precision": self.precision,
            "text_columns": self.text_columns,
            "cleaning": self.cleaning,
            "token_inputs": [each.to_json() for each in self.token_inputs],
            "feature_input": features if self.reads_features else None,
            "outputs": OUTPUTS,
            "columns": columns,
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
                tuple(TokenInput(int(x["number"]), int(x["max_characters"])) for x in stored["token_inputs"]),
                stored["feature_input"] is not None,
                TrainingTable.from_json(stored["training_table"] if stored["format"] > 1 else {}),
            )
        tokenizers = (each.tokenizer for each in read.token_inputs)
        parts = [folder / part for part in (GRAPH, WEIGHTS, *tokenizers, *[VOCABULARY] * read.reads_features)]
        if damaged := [part for part in parts if not is_whole(part)]:
            raise UserError(f"{damage_of(damaged)} {EXPORT_AGAIN}")
        return read


def is_export(folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file()
