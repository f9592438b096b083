from dataclasses import replace

import pytest

from orchestrator.bundled_files import bundled_folder
from orchestrator.corpus.load import load_corpus
from orchestrator.errors import UserError
from orchestrator.search import preparation
from orchestrator.search.space_files import load_space
from orchestrator.search.study import Study
from tests.sweeping import write_space

BUILT_IN = sorted(path.stem for path in bundled_folder("search_spaces").glob("*.yaml"))


def recipes_of(space, folder, count=150):
    return space.listed() or list(Study(folder / "optuna.db", space, 0).at_random(0, count))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"learning_rat": 0.1}, "unknown key 'learning_rat'. Did you mean 'learning_rate'"),
        ({"gamma": {"low": 3, "high": 1}}, "parameters.gamma: the range is empty"),
        ({"loss": []}, "parameters.loss: there is nothing to choose from"),
        ({"loss": ["focl"]}, "'focl' is unknown. Did you mean 'focal'"),
        ({"gamma": {"low": 0, "high": 1, "log": True}}, "must start above 0"),
        ({"gamma": {"low": 0, "hihg": 1}}, "Did you mean 'high'"),
        ({"pooling": {"low": "first", "high": "mean"}}, "cannot be a range"),
        ({"revision": "v1"}, "write owner/model@revision"),
        ({"loss": "dice", "smooth": 0}, "greater than 0"),
        ({"alpha": 1.5}, "less than 1"),
        ({"loss": [{"when": {"epochs": 1}, "values": "focal"}]}, "`epochs` is not drawn before `loss`"),
    ],
)
def test_a_mistake_is_named(tmp_path, parameters, message):
    with pytest.raises(UserError, match=message):
        load_space(write_space(tmp_path, {"encoder": "any", **parameters}), [])


@pytest.mark.parametrize(
    ("others", "message"),
    [
        ({"linear": [{"encoder": "other"}]}, "linear: 'other' is outside `parameters.encoder`"),
        ({"linear": [{"encoder": "any", "depth": 1}]}, "Did you mean 'depths'"),
        ({"linear": [{"encoder": "any", "depths": [8]}]}, "less than or equal to 1"),
        ({"linear": [{"encoder": "any"}] * 2}, "named twice"),
        ({"linear": [{"encoder": "any"}], "recipes": [{"epochs": 1}]}, "linear: a space that lists"),
    ],
)
def test_a_mistake_in_linear_is_named(tmp_path, others, message):
    with pytest.raises(UserError, match=message):
        load_space(write_space(tmp_path, {"encoder": "any"}, **others), [])


def test_table_and_cpu_are_one_space():
    assert replace(load_space("table", []), name="cpu") == load_space("cpu", [])


def test_a_typo_at_the_top_level(tmp_path):
    with pytest.raises(UserError, match="Did you mean 'threshold'"):
        load_space(write_space(tmp_path, {"encoder": "any"}, treshold=0.5), [])


@pytest.mark.parametrize("name", BUILT_IN)
def test_model_replaces_the_encoders_of_any_space(tmp_path, name):
    assert {recipe.encoder for recipe in recipes_of(load_space(name, ["a", "b"]), tmp_path, 30)} == {"a", "b"}


@pytest.mark.parametrize(("gpu", "name"), [(False, "cpu"), (True, "gpu")])
def test_the_default_follows_the_hardware_and_says_so(gpu, name):
    space, sentence = preparation.choose_space(None, [], gpu)
    assert space.name == name and f"{name}, the default with" in sentence


def test_the_gpu_default_fine_tunes_base_encoders_and_those_with_the_best_heads_in_full():
    space = load_space("gpu", [])
    assert [each.get("encoder") for each in space.start] == [
        "FacebookAI/roberta-base",
        "microsoft/deberta-v3-base",
        None,
    ]
    assert "FacebookAI/roberta-large" in [each.encoder for each in space.linear]
    assert space.values("tuned_layers") == ["all"]


def test_the_cpu_default_explores_every_part_of_a_recipe(tmp_path):
    space = load_space("cpu", [])
    recipes = recipes_of(space, tmp_path)
    for field in (
        *("encoder", "pooling", "head", "loss", "alpha", "gamma", "soft_labels"),
        *("auxiliary", "sampler", "rows_per_epoch", "epochs", "learning_rate"),
    ):
        assert len({recipe.settings().get(field) for recipe in recipes} - {None}) > 1, field
    for recipe in recipes:
        assert ("alpha" in recipe.settings()) == ("gamma" in recipe.settings()) == (recipe.loss == "focal")
        assert space.locate(recipe) is not None


@pytest.mark.parametrize(
    ("task", "without_auxiliary", "heads"),
    [
        ("pcl_sub1", {("mtl", False), ("mtl", True)}, {"mtl", "hmtl"}),
        ("pcl_sub2", {("mtl", False)}, {"mtl", "hmtl"}),
        ("olid", {("single", False), ("mtl", False), ("hmtl", False)}, {"single", "mtl", "hmtl"}),
    ],
)
def test_choices_that_change_nothing_are_not_drawn(tmp_path, made_up_data, task, without_auxiliary, heads):
    recipes = recipes_of(load_space("cpu", []).for_corpus(load_corpus(task, made_up_data)), tmp_path, 60)
    assert {(each.head, each.soft_labels) for each in recipes if not each.auxiliary} == without_auxiliary
    assert {each.head for each in recipes} == heads


LASTRESORT = {"encoder": "FacebookAI/roberta-base", "dropout": 0.3, "batch_size": 8, "learning_rate": 1e-5}
NTU = {"max_tokens": 64, "batch_size": 32, "learning_rate": 2e-7, "epochs": 15, "loss": "plain"}
FOCAL = {"loss": "focal", "alpha": 0.25, "gamma": 2, "sampler": "shuffle"}
WRS = {"loss": "plain", "sampler": "weighted", "balance": 1}
SUBTASK_2 = LASTRESORT | {"epochs": 8, "rows": "positive"}


@pytest.mark.parametrize(
    ("name", "models", "single_split", "settings"),
    [
        ("lastresort_focal", 1, True, LASTRESORT | FOCAL | {"epochs": 5}),
        ("lastresort_wrs", 1, True, LASTRESORT | WRS | {"epochs": 5}),
        ("lastresort_ens_wrs", 1, False, LASTRESORT | WRS | {"epochs": 5}),
        ("lastresort_sep", 7, True, SUBTASK_2 | {"loss": "plain", "sampler": "shuffle"}),
        ("lastresort_wrs_sep", 7, True, SUBTASK_2 | WRS),
        ("lastresort_focal_sep", 7, True, SUBTASK_2 | FOCAL),
        ("lastresort_ens", 1, False, SUBTASK_2 | {"loss": "weighted"}),
        ("ntu_single", 3, True, NTU),
        ("ntu_mtl", 1, True, NTU | {"head": "mtl"}),
        ("ntu_hmtl", 1, True, NTU | {"head": "hmtl"}),
    ],
)
def test_a_papers_space_has_the_papers_settings(name, models, single_split, settings):
    space = load_space(name, [])
    assert (len(set(space.listed())), space.single_split, space.threshold) == (models, single_split, 0.5)
    for recipe in space.listed():
        assert recipe.settings().items() >= (settings | {"tuned_layers": "all", "soft_labels": False}).items()
