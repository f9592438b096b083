"""What a task is called, and whether a path is a table or a task file."""

import re
from pathlib import Path

from orchestrator.corpus.io.formats import ARCHIVES, READABLE, UNSUPPORTED
from orchestrator.corpus.io.lines import unpacked_name

TASK_FILE_SUFFIXES = (".yaml", ".yml")
# With those that are refused, so that the refusal is a table's and not a task file's.
TABLE_SUFFIXES = (*READABLE, ".gz", *UNSUPPORTED, *ARCHIVES)


def safe_name(written: str) -> str:
    """Safe as the name of a folder: 60 characters stay within a file name's 255 bytes in any script."""
    return re.sub(r"[^\w.-]+", "_", written)[:60].strip(".-") or "task"


def table_task_name(path: Path) -> str:
    """`tickets.csv` and `tickets.csv.gz` are both `tickets`."""
    return safe_name(unpacked_name(path).stem)


def named_like_a_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES


def named_like_a_task_file(path: Path) -> bool:
    return path.suffix.lower() in TASK_FILE_SUFFIXES
