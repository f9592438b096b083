"""The flags that say where a sweep runs, and what each worker gets."""

import argparse
import math
import os

from orchestrator.console.command import Parser, at_least

# Ray counts resources in ten-thousandths, and no card holds a hundred folds.
LEAST_GPU_SHARE = 0.01


def add_worker_flags(parser: Parser) -> None:
    group = parser.add_argument_group("workers")
    group.add_argument(
        "--address",
        metavar="HOST:PORT",
        help="a running Ray cluster, or auto (default: $RAY_ADDRESS, or local: a Ray of the sweep's own)",
    )
    group.add_argument("--workers", type=at_least(1), metavar="N", help="default: one per GPU, or per core")
    group.add_argument("--cpus-per-worker", type=at_least(1), metavar="N", help="default: an equal share")
    group.add_argument(
        "--gpus-per-worker",
        type=gpu_share,
        metavar="SHARE",
        help="1, a fraction such as 0.25, or 0 for CPUs alone (default: 1 where there is a GPU)",
    )
    group.add_argument(
        "--concurrent-trials", type=at_least(1), metavar="N", help="default: enough to keep the workers busy"
    )


def address_of(arguments: argparse.Namespace) -> str | None:
    """None stands for this machine."""
    address = (arguments.address or os.environ.get("RAY_ADDRESS") or "").strip()
    return None if address.lower() in ("", "local") else address


def gpu_share(text: str) -> float:
    above, slash, below = text.replace(",", ".").partition("/")
    try:
        share = float(above) / (float(below) if slash else 1)
    except (ValueError, ZeroDivisionError):
        share = math.nan
    if share != 0 and not LEAST_GPU_SHARE <= share < math.inf:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a share of a GPU. Give 1, 0.5, 1/3 or the like, or 0."
        )
    # Rounded down, so that three thirds fit.
    return math.floor(round(share * 10_000, 6)) / 10_000
