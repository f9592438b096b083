"""From the flags of `evaluate` to an evaluation, and how the console shows one."""

from argparse import Namespace
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

from orchestrator.cli.flags import layout_of
from orchestrator.cli.leaderboard import as_score
from orchestrator.cli.lookup import ensemble_folder, input_files
from orchestrator.cli.output import Output, visible
from orchestrator.cli.outside_files import outside_files
from orchestrator.cli.scoreboard import (
    print_calibration,
    print_labels,
    print_points,
    print_systems,
    print_warnings,
)
from orchestrator.corpus.io.texts import TextFile, Wanted
from orchestrator.corpus.options import TargetOptions
from orchestrator.ensembling.previous import Rivalry
from orchestrator.ensembling.result import remarks
from orchestrator.errors import UserError, counted
from orchestrator.evaluating.evaluation import (
    Evaluation,
    evaluation_of,
    scored_targets,
    seen_by,
    sweep_behind,
)
from orchestrator.evaluating.labelled_file import label_names, read_labelled
from orchestrator.evaluating.slices import LENGTH, slices_of
from orchestrator.exporting.destination import check_file, staged_file
from orchestrator.serving.columns import Described
from orchestrator.serving.labeller import Labeller
from orchestrator.serving.outside import Outside, check_names
from orchestrator.shipped import open_folder, read_manifest
from orchestrator.storage.files import PRIVATE
from orchestrator.voting.relabelling import compared, counterparts

REPORT_MARK = b'<meta name="generator" content="orchestrator evaluate">'


@dataclass(frozen=True)
class _Entrant:
    """A model, with the file as it reads it."""

    folder: Path
    manifest: Described
    file: TextFile


def evaluate(arguments: Namespace, output: Output, opened: Labeller | None = None) -> Evaluation:
    """All is read and checked before any text is labelled. `opened` is the model, if that is loaded."""
    options = TargetOptions(
        arguments.label, separator=arguments.separator, missing=arguments.missing, blank=arguments.blank
    )
    own = _entrant(arguments, arguments.model, arguments.sweep, options, output)
    rival = _entrant(arguments, arguments.against, None, options, output) if arguments.against else None
    entrants = [own, *filter(None, [rival])]

    def check_output() -> None:
        files = [arguments.file, *filter(None, [arguments.test_labels]), *(f for _, f in arguments.outside)]
        inputs = (
            each for one in entrants for each in input_files(arguments.workspace, one.folder, None, files)
        )
        check_file(arguments.output, inputs, _is_report, arguments.force)

    if arguments.output:
        if arguments.output.suffix.lower() not in (".html", ".htm"):
            raise UserError(f"The report is a web page. Give -o {arguments.output.with_suffix('.html')}.")
        check_output()
    sweep, notes = sweep_behind(own.folder), list[str]()
    targets = scored_targets(own.manifest, sweep, arguments.trust_code, notes)
    file = read_labelled(own.file, own.manifest, targets, options, arguments.test_labels)
    output.say(*notes, *file.notes)
    slices = slices_of(file, arguments.by or [LENGTH])
    if rival and not counterparts(file.targets, rival.manifest.targets):
        raise UserError(
            f"{rival.folder} predicts other labels than {own.folder}, so they cannot be compared."
        )
    keys = list(zip(file.rows.ids, file.rows.texts, strict=True))
    outside = _outside(arguments, entrants, keys, output)
    model, other = opened or open_folder(own.folder, arguments.trust_code), None
    if rival:
        other = open_folder(rival.folder, arguments.trust_code)

    with output.bar("Labelling", len(file.rows)) as advance:
        vote = model.vote(file.rows.texts, advance, outside[0])
    copies = seen_by(sweep, file.rows.texts)
    with output.meter("Scoring the slices") as show:
        result = evaluation_of(own.folder, own.manifest, file, vote, copies, slices, show)
    if rival and other:
        texts = tuple(compress(rival.file.ids_and_texts()[1], file.kept))
        fresh = ~(copies | seen_by(sweep_behind(rival.folder), texts))
        if not fresh.all():
            seen = counted(int((~fresh).sum()), "row")
            output.say(f"The comparison leaves out {seen} that either model trained on, or a copy of.")
        with output.bar("Labelling with the other model", int(fresh.sum())) as advance:
            given = {name: each[fresh] for name, each in outside[1].items()}
            theirs = other.vote(list(compress(texts, fresh)), advance, given).decisions
        ours = file.targets, file.rows.labels[fresh], result.decisions[fresh]
        result = replace(
            result, against=Rivalry(int(fresh.sum()), compared(*ours, rival.manifest.targets, theirs))
        )
    if arguments.output:
        # Imported here because matplotlib is slow to import, and only the report needs it.
        from orchestrator.reporting.page import evaluation_page

        with staged_file(arguments.output, check_output) as temporary:
            temporary.touch(PRIVATE)
            temporary.write_bytes(evaluation_page(result, model, rival.folder if rival else None))
    return result


def print_evaluation(output: Output, result: Evaluation) -> None:
    print_warnings(output, result.warnings)
    targets, name = result.file.targets, result.file.table.path.name
    for target, own in result.scores.items():
        print_systems(output, targets, targets[target], name, own, {"The model": own})
        output.say(*remarks(targets[target], own))
        print_labels(output, "Label by label", own, every=True)
    for column, slices in result.slices.items():
        rows = []
        for value, each in slices.items():
            found = (each.scores.get(target) for target in result.scores)
            cells = (
                f"{as_score(s.score)} ({as_score(s.low)} to {as_score(s.high)})" if s else "" for s in found
            )
            rows.append([visible(value), f"{each.rows:,}", *cells])
        output.table(f"By {column}, with 95% intervals", ["", "Rows", *result.scores], rows)
    print_points(output, [(point, {name: rates}) for point, rates in result.points])
    if result.judged:
        print_calibration(output, {name: result.judged})
    if result.against:
        output.say("", *(sentence for _, sentence in result.against.sentences("the other model")))


def _entrant(
    arguments: Namespace, name: str, sweep: str | None, options: TargetOptions, output: Output
) -> _Entrant:
    folder = ensemble_folder(name, arguments.workspace, output.say, sweep)
    manifest = read_manifest(folder)
    wanted = Wanted.of(manifest, arguments.text, arguments.id, labels=label_names(manifest, options))
    return _Entrant(folder, manifest, TextFile(arguments.file, wanted, layout_of(arguments)))


def _outside(
    arguments: Namespace, entrants: list[_Entrant], keys: list[tuple[str, str]], output: Output
) -> list[Outside]:
    """For each of them."""
    check_names([name for each in entrants for name in each.manifest.outside], dict(arguments.outside))
    found: list[Outside] = []
    for each in entrants:
        named = [(name, file) for name, file in arguments.outside if name in each.manifest.outside]
        files = outside_files(named, each.manifest.targets, each.file.id_names)
        for file in files:
            output.say(*file.notes)
            file.check(keys, each.file.path.name)
        found.append({file.name: file.answers(keys) for file in files})
    return found


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return REPORT_MARK in file.read(1000)
