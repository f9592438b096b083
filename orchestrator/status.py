"""Show a sweep's leaderboard, also while it runs, and the task's other sweeps."""

from argparse import Namespace

from orchestrator.cli.command import Parser, run


def parser() -> Parser:
    parser = Parser("status", __doc__)
    parser.add_argument("task", nargs="?", metavar="TASK", help="default: that of the latest sweep")
    parser.add_sweep()
    parser.add_json()
    return parser


def main(arguments: Namespace) -> None:
    # Imported here so that --help is quick.
    from orchestrator.cli.leaderboard import print_sweeps, print_trials, ranked, sweep_facts
    from orchestrator.cli.lookup import task_named
    from orchestrator.cli.output import Output, print_json
    from orchestrator.storage.sweeps import damage_notes
    from orchestrator.storage.workspace import Workspace

    workspace = Workspace(arguments.workspace, arguments.sweep)
    task = task_named(arguments.task, workspace)
    sweep = workspace.current_sweep(task)
    notes = [*workspace.damage_notes([task] if task else workspace.tasks()), *damage_notes([sweep])]
    Output.beside_json(arguments.json).say(*notes)
    latest = Workspace(arguments.workspace).current_sweep(sweep.task) if arguments.sweep else sweep
    running = workspace.is_sweeping(sweep.task) and sweep.folder == latest.folder
    trials = sweep.trials() if running else sweep.trials_at_rest()
    sweeps = sorted(
        (
            sweep_facts(
                each, trials if each.folder == sweep.folder else each.trials(), each.folder == latest.folder
            )
            for each in workspace.sweeps_of(sweep.task)
        ),
        key=lambda facts: (facts["latest"], facts["started"] or 0),
    )
    if arguments.json:
        listed = [
            {
                "number": trial.number,
                "state": trial.state,
                "recipe": trial.recipe.settings(),
                "folds_done": trial.folds_done,
                "score": trial.score,
                "target_scores": trial.target_scores,
                "collapsed": trial.collapsed,
                "error": trial.error,
            }
            for trial in trials
        ]
        print_json(
            {"task": sweep.task, "sweep": sweep.name, "running": running, "trials": listed, "sweeps": sweeps}
        )
    else:
        title = f"{sweep.task}{', running now' * running}: trials by out-of-fold score"
        print_trials(Output(), title, ranked(trials), sweep.design.validated_folds)
        print_sweeps(Output(), sweeps)


if __name__ == "__main__":
    run(parser(), main)
