"""`oof`, members picked by hand, each member's answer, and predictions made elsewhere."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from orchestrator import UserError, load_ensemble
from orchestrator.cli.outside_files import OutsideFile
from orchestrator.serving.outside import in_order
from orchestrator.targets import Target, Targets


@pytest.fixture
def swept(lab, tmp_path):
    """With the answers of an outside model that knows nearly every label, in another order."""
    lab.sweep("--folds", 2, "--space", lab.space({"dropout": [0.0, 0.1]}, search="grid"))
    gold = pd.concat(
        [pd.read_csv(tmp_path / name) for name in ("tickets.csv", "test.csv")], ignore_index=True
    )
    answers = gold[["id", "label"]].copy()
    answers.loc[[3, 100], "label"] = answers.loc[[3, 100], "label"].map({"low": "high", "high": "low"})
    answers[::-1].to_csv(tmp_path / "llm.csv", index=False)
    return answers


def test_oof_holds_what_the_estimate_and_the_trials_scores_rest_on(lab, swept, tmp_path):
    lab.run("oof", "tickets", "-o", "oof.csv")
    table, sweep = pd.read_csv(tmp_path / "oof.csv"), lab.current()
    voters = [
        f"{voter}_label_probability_{label}"
        for voter in ("vote", "trial_0", "trial_1")
        for label in ("high", "low")
    ]
    assert table.columns.tolist() == ["id", "fold", "label", "vote_label", *voters]
    pd.testing.assert_frame_equal(
        table[["id", "label"]], pd.read_csv(tmp_path / "tickets.csv")[["id", "label"]]
    )
    assert table["fold"].tolist() == sweep.folds.tolist()
    np.testing.assert_allclose(
        table["trial_1_label_probability_low"], sweep.out_of_fold(1, 2)[:, 0], atol=1e-6
    )
    estimate = lab.json("ensemble")["estimate"]["label"]
    assert f1_score(table["label"], table["vote_label"], average="macro") == pytest.approx(estimate)

    assert lab.json("oof", "-o", "oof.csv", "--trials", 1, "--members", 1)["trials"] == [1]
    table = pd.read_csv(tmp_path / "oof.csv")
    np.testing.assert_allclose(
        table["vote_label_probability_low"], table["trial_1_label_probability_low"], atol=2e-6
    )
    assert "the training table" in lab.refusal("oof", "-o", "tickets.csv", "--force")
    assert "not an earlier output" in lab.refusal("oof", "-o", "llm.csv")


def test_members_are_picked_by_hand_and_each_gives_its_answer(lab, swept, tmp_path):
    printed = lab.json("ensemble", "--members", "1,0,tfidf")
    assert sorted(each["recipe"]["encoder"] == "tfidf" for each in printed["members"]) == [False, False, True]
    for _ in range(2):
        lab.run("predict", "tickets", "test.csv", "-o", "all.csv", "--each-member")
    lab.json("ensemble", "--members", "1")
    lab.run("predict", "tickets", "test.csv", "-o", "one.csv")
    every, one = (pd.read_csv(tmp_path / name) for name in ("all.csv", "one.csv"))
    assert every["trial_1_label"].tolist() == one["label"].tolist()
    assert len([name for name in every if name.endswith("_label")]) == 3
    assert not any(
        "none has a complete" in each["message"]
        for each in lab.json("ensemble", "--members", "tfidf")["warnings"]
    )
    assert "There is no trial '7'" in lab.refusal("ensemble", "--members", "0,7")


def test_outside_predictions_are_chosen_saved_and_asked_for(lab, swept, tmp_path):
    without = lab.json("ensemble")["estimate"]["label"]
    printed = lab.json("ensemble", "--outside", "llm=llm.csv")
    assert {"encoder": "outside", "name": "llm"} in [each["recipe"] for each in printed["members"]]
    assert (
        printed["estimate"]["label"] > without + 0.05 and printed["heldout"]["test"]["label"]["score"] > 0.9
    )

    predict = "predict", "tickets", "test.csv", "-o", "out.csv"
    assert "Give --outside llm=FILE" in lab.refusal(*predict)
    assert "gpt is no member" in lab.refusal(*predict, "--outside", "llm=llm.csv", "--outside", "gpt=llm.csv")
    lab.run(*predict, "--outside", "llm=llm.csv", "--each-member")
    found, given = pd.read_csv(tmp_path / "out.csv"), swept["label"][90:].tolist()
    assert found["llm_label"].tolist() == given
    model, texts = load_ensemble(printed["path"]), pd.read_csv(tmp_path / "test.csv")
    assert model.predict(texts, outside={"llm": given})["label"].tolist() == found["label"].tolist()
    with pytest.raises(UserError, match="needs its predictions"):
        model.predict(texts)
    assert "cannot be exported" in lab.refusal("export", "tickets", "-o", "exported")
    assert "cannot be distilled" in lab.refusal("distill", "-o", "student")
    assert "cannot serve" in lab.refusal("ensemble", "--outside", "llm=llm.csv", "--register", "name")

    swept.assign(label=swept["label"].mask(swept.index >= 90, "low")).to_csv(
        tmp_path / "other.csv", index=False
    )
    assert lab.json("ensemble", "--outside", "llm=other.csv")["path"] != printed["path"]

    swept.drop([5, 95]).to_csv(tmp_path / "llm.csv", index=False)
    assert "1 row of the split train: id 'r5'" in lab.refusal("ensemble", "--outside", "llm=llm.csv")
    assert "1 row of test.csv: id 'r1005'" in lab.refusal(*predict, "--outside", "llm=llm.csv")


def test_an_outside_member_weighs_as_much_as_a_trial_and_noise_is_not_chosen(lab, swept, tmp_path):
    printed = lab.json("ensemble", "--outside", "llm=llm.csv", "--members", "0,llm")
    shares = load_ensemble(printed["path"]).predict(["pity"] * 2, outside={"llm": ["low", "high"]})
    assert shares["label_share_low"][0] - shares["label_share_low"][1] == 0.5
    swept.assign(label=np.random.default_rng(0).random(len(swept))).to_csv(
        tmp_path / "noise.csv", index=False
    )
    members = lab.json("ensemble", "--outside", "noise=noise.csv")["members"]
    assert "outside" not in [each["recipe"]["encoder"] for each in members]


BINARY = Targets((Target("spam", "binary", ("no", "yes")),))
CLASSES = Targets((Target("queue", "multiclass", ("a", "b", "c")),))
LABELS = Targets((Target("tags", "multilabel", ("x", "y")),))
CHAIN = Targets((*BINARY, Target("kind", "binary", ("p", "q"), parent="spam", when=("yes",))))


def read(folder, targets, text):
    (folder / "given.csv").write_text(text)
    return OutsideFile("llm", [folder / "given.csv"], targets, ["id"])


@pytest.mark.parametrize(
    ("targets", "text", "wanted"),
    [
        (BINARY, "ID;Spam\n1;YES \n2;no\n", [[1], [0]]),
        (BINARY, "id,score\n1,0.25\n2,1\n", [[0.25], [1]]),
        (BINARY, "id,spam,prediction\n1,no,yes\n2,yes,no\n", [[1], [0]]),
        (BINARY, "id,spam,spam_probability_yes\n2,no,0.5\n1,no,0.75\n", [[0.75], [0.5]]),
        (BINARY, "id,spam,probability\n1,no,0.75\n2,yes,1\n", [[0], [1]]),
        (BINARY, "id,spam,probability\n1,no,0.75\n2,no,0.25\n", [[0.75], [0.25]]),
        (CLASSES, "id,queue,probability\n1,c,0.4\n2,a,1\n", [[0, 0, 1], [1, 0, 0]]),
        (BINARY, "id,split,spam\n1,train,yes\n1,test,no\n2,test,yes\n", [[0], [1]]),
        (BINARY, "id,text,llm\n1,other,no\n1, one,yes\n2,edited,no\n", [[1], [0]]),
        (CLASSES, "id,text,queue\n1,any,c\n2,any,a\n", [[0, 0, 1], [1, 0, 0]]),
        (CLASSES, "id,a,b,c\n1,0.2,0.2,0.4\n2,1,0,0\n", [[0.25, 0.25, 0.5], [1, 0, 0]]),
        (LABELS, 'id,tags\n1,"x, y"\n2,\n', [[1, 1], [0, 0]]),
        (LABELS, "id,x,y\n1,1,0\n2,False,0.5\n", [[1, 0], [0, 0.5]]),
        (LABELS, "id,x_probability,y_probability\n1,0.5,0\n2,1,1\n", [[0.5, 0], [1, 1]]),
        (CHAIN, "id,spam,kind\n1,yes,q\n2,no,\n", [[1, 1], [0, 0.5]]),
        (CHAIN, "id,spam\n1,yes\n2,no\n", [[1, np.nan], [0, np.nan]]),
    ],
)
def test_each_form_of_an_outside_file_is_read(tmp_path, targets, text, wanted):
    file = read(tmp_path, targets, text)
    file.check([("1", "one"), ("2", "two")], "the rows")
    np.testing.assert_allclose(file.answers([("1", "one"), ("2", "two")]), wanted)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,queue\n1,a\n2,d\n", "line 3: queue is 'd', which is no label"),
        ("id,queue\n1,a\n1,b\n2,a\n", "line 3: the id '1' has had another prediction"),
        ("id,queue\n1,a\n2,\n", "1 row of the rows: id '2'"),
        ("id,a,b,c\n1,7,0,0\n2,1,0,0\n", "a is '7'; it must be a number from 0 to 1"),
        ("id,one,two\n1,a,a\n2,a,a\n", "holds no predictions"),
        ("text,queue\none,a\ntwo,a\n", "has no column 'id'"),
    ],
)
def test_a_mistake_in_an_outside_file_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, CLASSES, text).check([("1", "one"), ("2", "two")], "the rows")


def test_an_id_that_two_splits_share_needs_a_split_column(tmp_path):
    file = read(tmp_path, BINARY, "id,spam\n1,yes\n")
    file.check([("1", "one")], "train", "train")
    with pytest.raises(UserError, match="is another text's too"):
        file.check([("1", "other")], "test", "test")
    file = read(tmp_path, BINARY, "id,split,spam\n1,train,yes\n1,Test,no\n")
    assert [file.answers([("1", "any")], split).item() for split in ("train", "test")] == [1, 0]
    assert file.answers([("test:1", "any")], "train").item() == 0


def test_a_child_may_be_empty_only_where_the_files_own_parent_excludes_it(tmp_path):
    with pytest.raises(UserError, match="1 row of the rows: id '3'"):
        read(tmp_path, CHAIN, "id,spam,kind\n1,yes,q\n2,no,\n3,yes,\n").check(
            zip("123", "abc", strict=True), "the rows"
        )


def test_python_gives_one_for_each_text():
    assert in_order("llm", [0.25, 1.0], BINARY, 2).tolist() == [[0.25], [1]]
    for given, message in (
        (["no"], "has 1 prediction for 2 texts"),
        (["yes", None], "row 1 has no prediction"),
    ):
        with pytest.raises(UserError, match=message):
            in_order("llm", given, BINARY, 2)
