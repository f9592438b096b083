"""The peer for a search: `Trainer.hyperparameter_search` with Optuna, on MiniLM and PCL.

python -m benchmarks.stock_search --data DIR [--minutes 30] [--precision bf16]

It needs accelerate. Its first trial is the Trainer with its defaults, and is always finished. The others are
drawn from the Trainer's own space, and the one under way when the time is up is scored as it stands. It
chooses by the dev split, which is to its advantage.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import transformers
from sklearn.metrics import f1_score
from transformers.trainer_utils import default_hp_space_optuna

from benchmarks.pcl_rows import read_split
from benchmarks.training import MAX_TOKENS, MODELS


class Deadline(transformers.TrainerCallback):
    def __init__(self, at: float) -> None:
        self.at, self.trials = at, 0

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.trials += 1

    def on_step_end(self, settings: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_training_stop |= self.trials > 1 and time.monotonic() > self.at


def main() -> None:
    started = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32")
    arguments = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS["minilm"])
    deadline, trials = Deadline(started + 60 * arguments.minutes), []

    def rows(name: str) -> list[dict[str, Any]]:
        split = read_split(arguments.data, name)
        ids = tokenizer(split.texts, truncation=True, max_length=MAX_TOKENS)["input_ids"]
        return [{"input_ids": each, "labels": label} for each, label in zip(ids, split.labels, strict=True)]

    def score(answers: Any) -> dict[str, float]:
        f1, state = f1_score(answers.label_ids, answers.predictions.argmax(1)), trainer.state
        seconds, done = round(time.monotonic() - started), round(state.global_step / state.max_steps, 2)
        trials.append({"settings": state.trial_params, "share_done": done, "ended_at": seconds, "dev_f1": f1})
        print(json.dumps(trials[-1]), file=sys.stderr)
        return {"f1": f1}

    with tempfile.TemporaryDirectory() as folder:
        trainer = transformers.Trainer(
            args=transformers.TrainingArguments(
                folder, use_cpu=True, bf16=arguments.precision == "bf16", save_strategy="no", report_to="none"
            ),
            model_init=lambda: transformers.AutoModelForSequenceClassification.from_pretrained(
                MODELS["minilm"]
            ),
            processing_class=tokenizer,
            train_dataset=rows("train"),
            eval_dataset=rows("dev"),
            compute_metrics=score,
            callbacks=[deadline],
        )
        trainer.hyperparameter_search(
            hp_space=lambda trial: default_hp_space_optuna(trial) if trial.number else {},
            compute_objective=lambda metrics: metrics["eval_f1"],
            direction="maximize",
            backend="optuna",
            n_trials=1000,
            timeout=deadline.at - time.monotonic(),
        )
    print(
        json.dumps(
            {"defaults": trials[0], "best": max(t["dev_f1"] for t in trials), "trials": trials}, indent=2
        )
    )


if __name__ == "__main__":
    main()
