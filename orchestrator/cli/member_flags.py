"""From the flags that `ensemble` and `oof` share to a choice of members."""

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace

from orchestrator.cli.output import Output
from orchestrator.cli.outside_files import outside_files
from orchestrator.corpus.io.headers import ID_NAMES
from orchestrator.ensembling.choice import MemberChoice, choose
from orchestrator.errors import UserError
from orchestrator.rows import Rows
from orchestrator.serving.columns import own_names
from orchestrator.serving.outside import Outside
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import LastCall
from orchestrator.voting.operating_points import Goal, parse_goals
from orchestrator.voting.selection import Rule


def outside_answers(
    arguments: Namespace, sweep: Sweep, call: LastCall, heldout: Mapping[str, Rows], output: Output
) -> tuple[Outside, dict[str, Outside]]:
    """For the validated rows, and by held-out split."""
    files = outside_files(arguments.outside, sweep.targets, [*filter(None, [call.id_column]), *ID_NAMES])
    output.say(*(note for file in files for note in file.notes))

    def answers(split: str, rows: Rows) -> Outside:
        keys = list(zip(rows.ids, rows.texts, strict=True))
        for file in files:
            file.check(keys, f"the split {split}", split)
        return {file.name: file.answers(keys, split) for file in files}

    validated = answers("train", sweep.train.take(sweep.validated))
    return validated, {split: answers(split, rows) for split, rows in heldout.items()}


def chosen(arguments: Namespace, sweep: Sweep, outside: Outside, output: Output) -> MemberChoice:
    rule = Rule(arguments.max_members, arguments.top, arguments.per)
    choice = choose(sweep, rule, not arguments.no_tfidf, output.meter, arguments.members, outside)
    return replace(choice, soft=arguments.vote == "soft")


def goals_of(arguments: Namespace, sweep: Sweep, call: LastCall) -> tuple[Goal, ...]:
    if arguments.confidence < 0.5:
        raise UserError("Give --confidence 0.5 or more, such as 0.95.")
    taken = [*own_names(sweep.targets), call.id_column or "id", call.text_column, *call.more_text_columns]
    return parse_goals(sweep.targets, arguments.goals, arguments.confidence, taken)
