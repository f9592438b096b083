"""The reports of `ensemble` and `evaluate`: each one HTML file that needs nothing else."""

import base64
import hashlib
from collections import Counter
from functools import cache, partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from orchestrator.ensembling.result import Result, basis, measure_names, remarks
from orchestrator.ensembling.timing import candidate_costs
from orchestrator.errors import counted
from orchestrator.evaluating.evaluation import Evaluation
from orchestrator.metrics import metric_title
from orchestrator.reporting.evidence import RIVALS, gather_evidence
from orchestrator.reporting.examples import examples_of, out_of_fold_scorer
from orchestrator.reporting.labels import label_tables
from orchestrator.reporting.plots import MEMBER_COLOURS, as_image, sizes_chart, trials_plot
from orchestrator.reporting.probability_charts import precision_recall, reliability_diagrams
from orchestrator.reporting.setting_charts import MOST_SLICES, focal_chart, slice_chart
from orchestrator.reporting.settings import FEW_TRIALS, LEAST_TRIALS, what_mattered
from orchestrator.reporting.sizes import ensemble_sizes
from orchestrator.reporting.thresholds import threshold_panels
from orchestrator.serving.ensemble import Ensemble
from orchestrator.serving.labeller import Labeller
from orchestrator.serving.speed import as_ms
from orchestrator.storage.files import atomic
from orchestrator.storage.sweeps import Sweep
from orchestrator.voting.label_errors import label_errors
from orchestrator.voting.operating_points import Judged


def write_report(path: Path, sweep: Sweep, result: Result, ensemble: Ensemble | None = None) -> None:
    """With the `ensemble`, its examples have their words marked."""
    targets, choice, trials = result.targets, result.choice, sweep.trials()
    evidence, findings = gather_evidence(result, sweep.design.seed), what_mattered(trials)
    sizes = ensemble_sizes(targets, choice, result.speed, partial(candidate_costs, sweep))
    scorer = out_of_fold_scorer(ensemble, sweep) if ensemble and not ensemble.manifest.outside else None
    labelled = (text for rows in sweep.heldout().values() for text in rows.texts)
    rows = sweep.train.take(choice.validated)
    page = _render(
        "ensemble.html",
        sweep=sweep,
        result=result,
        targets=targets,
        choice=choice,
        states=Counter(each.outcome for each in trials),
        evidence=evidence,
        label_tables={
            each.split: label_tables(
                targets, each.truth, each.decisions[choice.system], each.scores.get("tfidf")
            )
            for each in evidence
        },
        chart=precision_recall(result.judged[None], choice.calibrated.points),
        judged=result.judged,
        diagrams=reliability_diagrams(result.judged),
        points=result.points,
        panels=threshold_panels(targets, choice),
        findings=findings,
        slices=[(field, slice_chart(field, findings)) for field in findings.fields[:MOST_SLICES]],
        focal_image=focal_chart(findings.focal) if findings.focal else None,
        trials_image=as_image(trials_plot(result)) if len(choice.candidates) > 1 else None,
        sizes=sizes,
        sizes_image=sizes_chart(sizes) if sizes.steps else None,
        examples=examples_of(targets, result.label_errors, rows, scorer, labelled),
    )
    with atomic(path, private=True) as temporary:
        temporary.write_bytes(page)


def evaluation_page(result: Evaluation, model: Labeller, rival: Path | None) -> bytes:
    file, judged, examples = result.file, result.judged, None
    if judged:
        mistakes = label_errors(judged.targets, judged.truth, judged.probabilities, sure=False)
        scorer = None if model.manifest.outside else lambda texts, _: model.probabilities(texts)
        examples = examples_of(judged.targets, mistakes, file.rows, scorer, file.rows.texts)
    by_name: dict[str | None, Judged] = {file.table.path.name: judged} if judged else {}
    return _render(
        "evaluation.html",
        result=result,
        task=model.manifest.task,
        name=file.table.path.name,
        targets=file.targets,
        rival=rival,
        label_tables=label_tables(file.targets, file.rows.labels, result.decisions),
        chart=judged and precision_recall(judged, [point for point, _ in result.points]),
        judged=by_name,
        diagrams=reliability_diagrams(by_name),
        points=[(point, {file.table.path.name: rates}) for point, rates in result.points],
        examples=examples,
    )


def _render(template: str, **values: Any) -> bytes:
    style = _templates().get_template("page.css").render(colours=MEMBER_COLOURS)
    style_hash = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    page = _templates().get_template(template).render(style=style, style_hash=style_hash, **values)
    # A JSON file can hold half of a surrogate pair, which UTF-8 cannot.
    return page.encode(errors="replace")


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
        "share": "{:.1%}".format,
        "score": "{:.3f}".format,
        "signed": "{:+z.3f}".format,
        "ms": as_ms,
    }
    templates.globals |= {
        "basis": basis,
        "measure_names": measure_names,
        "metric_title": metric_title,
        "remarks": remarks,
        "RIVALS": RIVALS,
        "LEAST_TRIALS": LEAST_TRIALS,
        "FEW_TRIALS": FEW_TRIALS,
    }
    return templates
