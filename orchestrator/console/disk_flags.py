"""The flags that bound a sweep's disk."""

import argparse

from orchestrator.sizes import as_size, parse_size
from orchestrator.workspace.limits import Limits


def add_disk_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("disk", "Sizes such as 500MB or 20GB. A task remembers them.")
    group.add_argument(
        "--disk-limit",
        type=size,
        metavar="SIZE",
        help="for this sweep's trained weights; `ensemble` trains a member again if its weights were "
        f"dropped (default: {as_size(Limits.weights)})",
    )
    group.add_argument(
        "--trunk-limit",
        type=size,
        metavar="SIZE",
        help="for the workspace's cache of the frozen layers' output; past it they are run on the fly "
        f"(default: {as_size(Limits.trunks)})",
    )


def size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
