"""What the link of `ui` opens on, and what each of those runs says of itself."""

from dataclasses import replace

from orchestrator.storage.provenance import Call, add_call
from orchestrator.tracking.experiment import Experiment
from orchestrator.tracking.trials import fill_in
from orchestrator.tracking.view import leaderboard_view
from tests.tracking.made_up import store_trial


def test_it_lists_the_complete_trials_best_first_with_what_tells_them_apart(local):
    workspace, sweep = local
    for first, command in ((0, "orchestrator sweep one"), (1, "orchestrator sweep two")):
        add_call(sweep.folder, Call(command, "losses", "search: grid\n", first))
    for number, state in enumerate(("complete", "complete", "pruned", "waiting")):
        trial = store_trial(sweep, number, state)
        history = tuple(each + number / 100 for each in trial.history)
        sweep.save_trial(replace(trial, recipe=replace(trial.recipe, epochs=number + 1), history=history))
    fill_in(workspace, sweep)

    view, experiment = leaderboard_view(sweep), Experiment(*local)
    assert view["orderByAsc"] is False
    best, other = experiment.client.search_runs(
        [experiment.id], view["searchFilter"], order_by=[f"{view['orderByKey']} DESC"]
    )
    columns = view["selectedColumns"]
    assert {"metrics.`score`", "params.`epochs`"} <= set(columns) and "params.`dropout`" not in columns
    assert best.info.run_name == f"trial 1: {sweep.trials()[1].recipe.brief()}"
    assert [run.data.tags["command"] for run in (best, other)] == [
        "orchestrator sweep two",
        "orchestrator sweep one",
    ]
    assert best.data.tags["space_file"] == "search: grid\n"
    [given] = best.inputs.dataset_inputs
    assert (given.dataset.name, given.dataset.digest) == (sweep.task, sweep.design.data_hash)
    [waiting] = experiment.runs("tags.state = 'waiting'")
    assert waiting.info.status == "SCHEDULED"
