"""An ablation as Markdown, CSV or LaTeX, in which users' words stay words."""

import csv
import io
import re
from collections.abc import Callable

from orchestrator.cli.predictions import FORMULA
from orchestrator.ensembling.ablation import Ablation, Row
from orchestrator.ensembling.result import metric_name

HEADER = ("Recipe", "Seeds", "Mean", "SD", "Difference", "95% interval", "p")
LEAST_P = 0.001
LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    # A row that began with a bracket or a star would be read as an option of the line break before it.
    **{sign: f"{{{sign}}}" for sign in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "α": r"$\alpha$",
    "γ": r"$\gamma$",
}


def caption(table: Ablation) -> str:
    scores = ", ".join(f"{target.name} ({metric_name(target)})" for target in table.targets)
    others = len(table.rows) - 1
    return (
        f"{'The mean of ' * (len(table.targets) > 1)}{scores}, out of fold on {table.validated_rows:,} rows."
        + " Differences are from the first row, paired over the rows." * (others > 0)
        + f" Intervals and p are Bonferroni-corrected for {others:,} comparisons." * (others > 1)
    )


def as_markdown(table: Ablation) -> str:
    def escaped(text: str) -> str:
        # An underscore within a word is no markup.
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|^[#+-]", r"\\\g<0>", " ".join(text.split()))

    rows = [HEADER, (":--", *["--:"] * (len(HEADER) - 1))]
    rows += [(escaped(row.label), *_figures(row, str)) for row in table.rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in rows) + f"\n{escaped(caption(table))}\n"


def as_latex(table: Ablation) -> str:
    """It needs the package booktabs."""

    def escaped(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(LATEX))

    header = " & ".join([*map(escaped, HEADER[:-1]), "$p$"])
    rows = (" & ".join([escaped(row.label), *_figures(row, "${}$".format)]) for row in table.rows)
    lines = [
        r"\begin{table}",
        r"\centering",
        r"\begin{tabular}{lrrrrrr}",
        r"\toprule",
        rf"{header} \\",
        r"\midrule",
        *(rf"{row} \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
        rf"\caption{{{escaped(caption(table))}}}",
        r"\end{table}",
    ]
    return "".join(f"{line}\n" for line in lines)


def as_csv(table: Ablation) -> str:
    """In full precision."""
    keys, text = ("mean", "sd", "difference", "low", "high", "p"), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["recipe", "trials", *keys])
    for row in (each.to_json() for each in table.rows):
        label = " ".join(row["label"].split())
        label = "'" * bool(re.match(FORMULA, label)) + label
        writer.writerow([label, " ".join(map(str, row["trials"])), *(row[key] for key in keys)])
    return text.getvalue()


FORMATS = {"markdown": as_markdown, "csv": as_csv, "latex": as_latex}


def _figures(row: Row, number: Callable[[str], str]) -> list[str]:
    runs, gap = row.runs, row.difference
    cells = [
        number(str(len(runs.scores))),
        number(f"{runs.mean:.3f}"),
        "" if runs.sd is None else number(f"{runs.sd:.3f}"),
    ]
    if gap is None:
        return [*cells, "", "", ""]
    value, low, high = (number(f"{each:+z.3f}") for each in (gap.value, gap.low, gap.high))
    p = f"< {LEAST_P}" if gap.p_value < LEAST_P else f"{gap.p_value:.3f}"
    return [*cells, value, f"{low} to {high}", number(p)]
