"""Show what is read for a task, without training anything."""

from argparse import Namespace

from orchestrator.console.command import TASK_HELP, Parser, run


def parser() -> Parser:
    parser = Parser("describe", __doc__)
    parser.add_argument("task", metavar="TASK", help=TASK_HELP)
    parser.add_data()
    parser.add_weak()
    parser.add_json()
    return parser


def main(arguments: Namespace) -> None:
    # Imported here so that --help is quick.
    from orchestrator.console.lookup import data_folder
    from orchestrator.console.output import Output, print_json
    from orchestrator.corpus.load import load_corpus, task_name
    from orchestrator.corpus.summary import label_counts
    from orchestrator.workspace.layout import Workspace

    data = data_folder(arguments.data, Workspace(arguments.workspace), task_name(arguments.task))
    corpus = load_corpus(arguments.task, data, arguments.weak)

    parts = [("train", corpus.train), *[("weak", corpus.weak)] * bool(corpus.weak), *corpus.heldout.items()]
    counted = [(name, len(rows), label_counts(corpus.targets, rows)) for name, rows in parts if rows]
    if arguments.json:
        train, *others = ({"rows": size, "targets": counts} for _, size, counts in counted)
        weak = others.pop(0) if corpus.weak else None
        heldout = dict(zip(corpus.heldout, others, strict=True))
        print_json({"task": corpus.name, **train, "heldout": heldout, "weak": weak, "notes": corpus.notes})
        return

    output = Output()
    output.say(f"{corpus.name}: " + ", ".join(f"{size:,} {name} rows" for name, size, _ in counted))
    for target in corpus.targets:
        traits = [target.kind, "auxiliary" if target.auxiliary else f"scored by {target.metric}"]
        if target.parent:
            traits.append(f"where {target.parent} is {' or '.join(target.when)}")
        output.table(
            f"{target.name}: {', '.join(traits)}",
            ("Label", *(name for name, _, _ in counted)),
            (
                (label, *(f"{counts[target.name][label]:,}" for _, _, counts in counted))
                for label in target.labels
            ),
        )
    if corpus.notes:
        output.say("", *corpus.notes)


if __name__ == "__main__":
    run(parser(), main)
