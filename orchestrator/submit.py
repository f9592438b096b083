"""Write a shared task's official zip files from the latest ensembles."""

import tempfile
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from orchestrator.cli.command import Parser, path, run


def parser() -> Parser:
    parser = Parser("submit", __doc__)
    parser.add_argument("task", metavar="TASK", help="olid, or pcl_sub1 or pcl_sub2 for both sub-tasks")
    parser.add_argument(
        "-o", "--output", type=path, default="submissions", metavar="FOLDER", help="default: submissions"
    )
    parser.add_argument("--force", action="store_true", help="replace a file that is no earlier submission")
    parser.add_data()
    parser.add_sweep()
    parser.add_trust()
    parser.add_device()
    return parser


def main(arguments: Namespace) -> None:
    # Imported here so that --help is quick.
    import numpy as np

    from orchestrator.cli.lookup import data_folder, input_files
    from orchestrator.cli.output import Output
    from orchestrator.corpus.load import task_name
    from orchestrator.corpus.submissions import has_files_of, write_submissions
    from orchestrator.exporting.destination import check_file
    from orchestrator.serving.manifest import Manifest
    from orchestrator.storage.workspace import Workspace
    from orchestrator.targets import Matrix

    output, workspace = Output(), Workspace(arguments.workspace)
    data = data_folder(arguments.data, workspace, task_name(arguments.task))

    ensembles: dict[str, Path] = {}

    def blanks(task: str, texts: Sequence[str]) -> Matrix:
        if task not in ensembles:
            # PCL's other sub-task has sweeps of its own.
            named = arguments.sweep if task == task_name(arguments.task) else None
            ensembles[task] = Workspace(arguments.workspace, named).latest_ensemble(task, output.say)
        manifest = Manifest.read(ensembles[task])
        manifest.refuse_outside("submitted")
        return np.zeros((len(texts), manifest.targets.width), dtype=np.float32)

    def labels(task: str, texts: Sequence[str]) -> Matrix:
        from orchestrator.serving.ensemble import Ensemble

        with output.bar(f"Labelling a test file with {task}", len(texts)) as advance:
            return Ensemble(ensembles[task], arguments.trust_code).vote(texts, advance).decisions

    # A rehearsal finds a missing file, ensemble or folder before any model runs.
    with tempfile.TemporaryDirectory() as rehearsal:
        for temporary in write_submissions(arguments.task, data, Path(rehearsal), blanks):
            inputs = input_files(arguments.workspace, next(iter(ensembles.values())), arguments.task, [])
            check_file(
                arguments.output / temporary.name, inputs, partial(has_files_of, temporary), arguments.force
            )
    output.say(
        *(f"Wrote {file}" for file in write_submissions(arguments.task, data, arguments.output, labels))
    )


if __name__ == "__main__":
    run(parser(), main)
