"""Show what is read for a task, without training anything."""

from argparse import Namespace

from orchestrator.cli.command import TASK_HELP, Parser, at_least, command_line, path, run
from orchestrator.cli.flags import add_table_flags, task_of


def parser() -> Parser:
    parser = Parser("describe", __doc__)
    parser.add_argument("task", metavar="TASK", help=TASK_HELP)
    parser.add_argument(
        "--write-task", type=path, metavar="FILE.yaml", help="write the task file that the flags amount to"
    )
    parser.add_argument(
        "--folds", type=at_least(2), metavar="K", help="to check the classes against (default: 5)"
    )
    parser.add_data()
    parser.add_weak()
    parser.add_json()
    add_table_flags(parser)
    return parser


def main(arguments: Namespace) -> None:
    # Imported here so that --help is quick.
    from orchestrator.cli.description import description, show
    from orchestrator.cli.lookup import data_folder
    from orchestrator.cli.output import Output, print_json
    from orchestrator.corpus.folds import fold_count
    from orchestrator.corpus.load import parted, read_corpus
    from orchestrator.corpus.task import write_task_file
    from orchestrator.storage.workspace import Workspace

    task = task_of(arguments)
    data = data_folder(arguments.data, Workspace(arguments.workspace), task.name)
    read = read_corpus(task, data, arguments.weak)
    corpus = parted(read, task)
    if arguments.write_task:
        write_task_file(task, arguments.write_task)

    folds = fold_count(corpus, arguments.folds or task.spec.folds)
    facts, output = description(read, corpus, folds), Output.beside_json(arguments.json)
    if arguments.json:
        print_json(facts)
    else:
        show(output, corpus, facts)
    for problem in facts["problems"]:
        output.say("", f"A sweep would stop: {problem}")
    if arguments.write_task:
        sweep = command_line("sweep", arguments.workspace, str(arguments.write_task))
        output.say("", f"Wrote {arguments.write_task}. Next: `{sweep}`.")


if __name__ == "__main__":
    run(parser(), main)
