"""The flags, JSON keys, columns and imports that the docs of release 1 name. Add to these; remove none."""

import importlib
import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.commands.conftest import here  # noqa: F401

STORED = Path(__file__).parent / "fixtures" / "release-1"

LAYOUT = "--columns a,b --no-header --multiline --skip-bad-lines --sheet first"
TABLE = (
    "--text a --text b --label c --label d=e --id f --group g --test h --test-labels i --split j "
    "--holdout 0.1 --kind binary --metric c=f1 --positive yes --separator | --missing NA --missing NULL "
    f"--label-names k --parent d=c:yes --data l --weak balanced {LAYOUT}"
)
COMMAND_LINES = {
    "describe": f"t.csv {TABLE} --folds 3 --write-task t.yaml --json",
    "sweep": (
        f"t.csv {TABLE} --space quick --model a --model b --trials 2 --time-budget 30m --folds 3 --seed 1 "
        "--all-rows --address auto --workers 2 --cpus-per-worker 2 --gpus-per-worker 0.5 "
        "--concurrent-trials 2 --disk-limit 500MB --trunk-limit 1.5g"
    ),
    "status": "t --json",
    "disk": "t --json --free leftovers trunks tokens encoders weights",
    "ui": "--port 5000",
    "ensemble": "t --max-members 3 --top 2 --per label --no-tfidf --register r --data d --json",
    "predict": f"t new.csv -o o.csv --text a --text b --id c --keep d --keep e --keep-all --ungated {LAYOUT}",
    "export": f"t -o o --int8 --rows new.csv --text a --json {LAYOUT}",
    "distill": f"t -o o --unlabelled a --unlabelled b --text c --model m --epochs 2 --json {LAYOUT}",
    "submit": "olid -o o --data d",
}

# A dot leads into an object, `*` stands for each of its values or a list's items, and commas part siblings.
SCORES = "score,low,high,precision,recall"
JSON_KEYS = {
    "describe": [
        "task,text_columns,rows,weak,holdout_rows,empty_texts,duplicates,conflicts,groups,notes,problems",
        "targets.label.north,south",
        "heldout.test.rows,targets",
        "settings.label.kind,labels,metric,parent,when,auxiliary",
        "lengths.words,characters.min,median,p95,max",
        "overlap.test.texts,groups",
    ],
    "status": ["task,running", "trials.*.number,state,recipe,folds_done,score,target_scores,collapsed,error"],
    "disk": ["bytes,freeable,freed,available,running", "usage.*.kind,task,bytes,freeable"],
    "ensemble": [
        "task,path,report,mlflow_model,encoder_beats_tfidf",
        "members.*.trial,score",
        "members.*.recipe.encoder",
        "estimate.label",
        f"heldout.test.label.{SCORES},labels",
        "comparisons.soft_vote,best_trial,one_model,tfidf.estimate,heldout",
    ],
    "export": ["path,precision,rows", "agreement.label", "rows_per_second,bytes.original,export"],
    "distill": [
        "path,pipeline,speedup",
        f"heldout.test.student,ensemble.label.{SCORES}",
        "score_kept.test",
        "rows_per_second.student,ensemble",
    ],
    "export.json": [
        "format,text_columns,cleaning,feature_input,targets,outputs",
        "token_inputs.*.tokenizer,max_characters,ids,mask",
        "columns.*.target,label",
    ],
}
COLUMNS = ["label", "spaced", "invoice", "parcel", "label_share_north", "label_share_south"]
COLUMNS += ["spaced_share_no", "spaced_share_yes", "invoice_share", "parcel_share"]


def missing_keys(found, path):
    """Of the dotted `path`, as `JSON_KEYS` spells it."""
    if not path:
        return []
    first, _, rest = path.partition(".")
    if first == "*":
        return [key for item in found for key in missing_keys(item, rest)] if found else [path]
    return [
        key
        for name in first.split(",")
        for key in (missing_keys(found[name], rest) if name in found else [name])
    ]


def assert_has_keys(name, text):
    assert not [key for path in JSON_KEYS[name] for key in missing_keys(json.loads(text), path)]


@pytest.mark.parametrize("command", COMMAND_LINES)
def test_each_flag_is_taken(command):
    parser = importlib.import_module(f"orchestrator.{command}").parser()
    assert parser.parse_args([*COMMAND_LINES[command].split(), "--workspace", "w"]).workspace == Path("w")


@pytest.mark.parametrize("command", ["describe", "status", "disk", "ensemble", "export", "distill"])
def test_each_json_key_is_printed(here, tmp_path, command):  # noqa: F811
    workspace = shutil.copytree(STORED / "workspace", tmp_path / "workspace")
    arguments = {
        "describe": [STORED / "synthetic.yaml"],
        "export": ["synthetic", "-o", tmp_path / "out"],
        "distill": ["-o", tmp_path / "out", "--model", "made-up/tiny", "--epochs", 1],
    }
    done = here(command, *arguments.get(command, []), "--json", "--workspace", workspace)
    assert_has_keys(command, done.stdout)


def test_the_columns_of_predict(here, tmp_path):  # noqa: F811
    here("predict", STORED / "ensemble", STORED / "test.csv", "-o", tmp_path / "out.csv", "--keep-all")
    assert pd.read_csv(tmp_path / "out.csv").columns.tolist() == ["id", "text", "input_label", *COLUMNS]


def test_the_python_names():
    from orchestrator import SweepError, UserError, load_ensemble, train
    from orchestrator.api import Trained

    assert issubclass(UserError, Exception) and issubclass(SweepError, Exception)
    options = {"test": None, "name": "table", "workspace": None, "time_budget": "30m"}
    inspect.signature(train).bind(frame=None, text="body", label="queue", **options)
    result = inspect.signature(train).return_annotation
    frame = pd.DataFrame({"text": ["north0 word1", "south0"]}, index=[7, 3])
    scores = {"path": str(STORED / "ensemble"), "report": "report.html"}
    trained = Trained(scores, frame, [], None)
    assert result is Trained and trained.scores == scores
    assert (trained.path, trained.report) == (STORED / "ensemble", Path("report.html"))
    for model in (trained, load_ensemble(folder=STORED / "ensemble")):
        labels = model.predict(texts=frame, ungated=False)
        assert (labels.columns.tolist(), labels.index.tolist()) == (COLUMNS, [7, 3])


def test_an_export_runs_on_onnxruntime_with_the_documented_steps(here, tmp_path):  # noqa: F811
    import onnxruntime
    from tokenizers import Tokenizer

    from orchestrator.corpus.cleaning import clean
    from orchestrator.exporting.inputs import FeatureReader
    from orchestrator.rows import join_texts

    assert join_texts(["a", " ", "b"]) == "a\nb"
    assert clean(["@USER @USER so good🔥"], ["emoji_to_words", "collapse_mentions"]) == ["@USER so good fire"]
    here("export", STORED / "ensemble", "-o", tmp_path / "exported", "--rows", STORED / "new.csv")
    expected = pd.read_csv(STORED / "labelled" / "export.csv")
    for folder in (STORED / "export", tmp_path / "exported"):
        assert_has_keys("export.json", (folder / "export.json").read_text(encoding="utf-8"))
        described = json.loads((folder / "export.json").read_text(encoding="utf-8"))
        cells = pd.read_csv(STORED / "new.csv", keep_default_na=False)[described["text_columns"]]
        texts = clean([join_texts(row) for row in cells.to_numpy()], described["cleaning"])
        feed = dict(FeatureReader(folder).read(texts).batch(np.arange(len(texts))))
        for each in described["token_inputs"]:
            tokenizer = Tokenizer.from_file(str(folder / each["tokenizer"]))
            rows = tokenizer.encode_batch([text[: each["max_characters"]] for text in texts])
            feed[each["ids"]] = np.array([row.ids for row in rows], dtype=np.int64)
            feed[each["mask"]] = np.array([row.attention_mask for row in rows], dtype=np.int64)
        session = onnxruntime.InferenceSession(folder / "model.onnx")
        decisions, ungated, shares = session.run(["decisions", "ungated_decisions", "shares"], feed)
        assert described["columns"][0] == {"target": "label", "label": "south"}
        assert (decisions[:, 0] == 1).tolist() == (expected["label"] == "south").tolist()
        np.testing.assert_array_equal(ungated, decisions)
        np.testing.assert_allclose(shares[:, 0], expected["label_share_south"], atol=1e-4)
