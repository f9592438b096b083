"""The report: one HTML file that needs nothing else."""

import base64
import hashlib
from collections import Counter
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from orchestrator.ensembling.result import SYSTEMS, Result, basis, measure_names, remarks
from orchestrator.errors import counted
from orchestrator.metrics import metric_title
from orchestrator.reporting.evidence import RIVALS, gather_evidence
from orchestrator.reporting.labels import label_tables, likely_label_errors
from orchestrator.reporting.plots import MEMBER_COLOURS, as_image, sizes_chart, trials_plot
from orchestrator.reporting.setting_charts import MOST_SLICES, focal_chart, slice_chart
from orchestrator.reporting.settings import FEW_TRIALS, LEAST_TRIALS, what_mattered
from orchestrator.reporting.sizes import candidate_work, ensemble_sizes, times
from orchestrator.reporting.thresholds import threshold_panels
from orchestrator.storage.files import atomic
from orchestrator.storage.sweeps import Sweep
from orchestrator.voting.diagnostics import LEAST_CONFIDENCE


def write_report(path: Path, sweep: Sweep, result: Result) -> None:
    targets, choice, trials = result.targets, result.choice, sweep.trials()
    evidence = gather_evidence(result, sweep.design.seed)
    sizes = ensemble_sizes(targets, choice, candidate_work(sweep, choice.candidates))
    templates, findings = _templates(), what_mattered(trials)
    style = templates.get_template("page.css").render(colours=MEMBER_COLOURS)
    page = templates.get_template("page.html").render(
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        sweep=sweep,
        result=result,
        targets=targets,
        choice=choice,
        states=Counter(each.outcome for each in trials),
        evidence=evidence,
        label_tables={each.split: label_tables(targets, each) for each in evidence},
        panels=threshold_panels(targets, choice),
        findings=findings,
        slices=[(field, slice_chart(field, findings)) for field in findings.fields[:MOST_SLICES]],
        focal_image=focal_chart(findings.focal) if findings.focal else None,
        trials_image=as_image(trials_plot(result)) if len(choice.candidates) > 1 else None,
        sizes=sizes,
        sizes_image=sizes_chart(sizes) if sizes.steps else None,
        suspects=likely_label_errors(sweep, choice),
    )
    with atomic(path, private=True) as temporary:
        # A JSON file can hold half of a surrogate pair, which UTF-8 cannot.
        temporary.write_bytes(page.encode(errors="replace"))


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "counted": counted,
        "number": "{:,}".format,
        "percent": "{:.0%}".format,
        "score": "{:.3f}".format,
        "signed": "{:+z.3f}".format,
        "times": times,
    }
    templates.globals |= {
        "basis": basis,
        "measure_names": measure_names,
        "metric_title": metric_title,
        "remarks": remarks,
        "SYSTEMS": SYSTEMS,
        "RIVALS": RIVALS,
        "LEAST_CONFIDENCE": LEAST_CONFIDENCE,
        "LEAST_TRIALS": LEAST_TRIALS,
        "FEW_TRIALS": FEW_TRIALS,
    }
    return templates
