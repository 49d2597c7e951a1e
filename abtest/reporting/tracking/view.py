"""The saved view that a run's link opens. MLflow does not document its format, so a browser test holds it."""

import json
import time
from typing import TYPE_CHECKING, Any

from abtest.analysis.answer import most_urgent_first, points
from abtest.analysis.loads import concurrency_sweep
from abtest.analysis.summary import Summary, Tracking
from abtest.locking.lock import Lock
from abtest.reporting.tracking.metrics import BY_CONCURRENCY, prefix_of

if TYPE_CHECKING:
    from mlflow import MlflowClient

Sections = dict[str, list[tuple[str, ...]]]
"""Under each heading, the kind and the metrics of each chart."""

# Unless told not to, MLflow smooths a line, and so shows values that were never logged.
_LINE = {"xAxisKey": "step", "scaleType": "linear", "displayPoints": True, "lineSmoothness": 0}
_BOUNDS = ("", "_low", "_high")
_LOADS_CHARTED = 8
_FINDINGS_CHARTED = 6


def sections_for(lock: Lock, summary: Summary) -> Sections:
    """MLflow shows some thirty characters of a heading."""
    loads, heading = list(lock.main_loads), "Validity"
    first = loads[0]
    for found in most_urgent_first(summary.comparisons)[:1]:  # this view shows no description, so it leads with that
        heading, first = f"{found.arm}: {found.verdict}, {points(found.difference or 0)} points", found.load
    sections: Sections = {heading: [(kind, prefix_of(first, loads) + "validity") for kind in ("BAR", "LINE")]}
    if len(concurrency_sweep(lock)) > 1:
        keys = ("validity", "validity_low", "latency_p50", "trials_per_second")
        sections["Step = requests in flight"] = [("LINE", BY_CONCURRENCY + key) for key in keys]
    for load in loads[:_LOADS_CHARTED]:
        charts = [[prefix_of(load, loads) + key + bound for bound in _BOUNDS] for key in ("validity", "difference")]
        sections[f"95% bounds, load {load}"] = [("LINE", *keys) for keys in charts[: len(lock.arms)]]
    if findings := summary.finding_counts:
        sections["Findings"] = [("BAR", f"finding_rate/{name}") for name, _ in findings.most_common(_FINDINGS_CHARTED)]
    if len(loads) == 1:
        sections["Speed"] = [("LINE", key) for key in ("latency_p50", "trials_per_second")]
    return sections


def save_view(client: "MlflowClient", tracking: Tracking, name: str, sections: Sections) -> None:
    charts: list[dict[str, Any]] = [
        {
            "uuid": f"{number}-{kind}-{keys[0]}",
            "type": kind,
            "metricKey": keys[0],
            "metricSectionId": f"section-{number}",
        }
        | {"deleted": False, "isGenerated": False, "runsCountToCompare": 33}
        | (_LINE | {"selectedMetricKeys": keys} if kind == "LINE" else {})
        for number, listed in enumerate(sections.values())
        for kind, *keys in listed
    ]
    state = {
        "searchFilter": f"tags.`mlflow.parentRunId` = '{tracking.run_id}'",
        "runsHiddenMode": "CUSTOM",
        "runsHidden": [tracking.run_id],
        "runsVisibilityMap": {tracking.run_id: False},
        "isAccordionReordered": True,
        "selectedColumns": ["tags.`verdict`", "metrics.`validity`", "metrics.`difference`", "params.`artifact`"],
        "compareRunSections": [
            {"uuid": f"section-{number}", "name": heading, "display": True, "isReordered": True}
            | {"columns": 2, "cardHeight": 280}
            for number, heading in enumerate(sections)
        ],
        "compareRunCharts": charts,
    }
    view = {"name": name, "createdAt": int(time.time() * 1000), "state": json.dumps(state)}
    client.set_experiment_tag(tracking.experiment_id, f"mlflow.sharedViewState.{tracking.run_id}", json.dumps(view))
