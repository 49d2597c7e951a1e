"""A sample of failing trials, as an MLflow table and as traces."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from abtest.analysis.failures import Exhibit
from abtest.analysis.summary import Tracking
from abtest.environments.cache import digest
from abtest.reporting.tracking.store import tracking_uri
from abtest.text import fenced, marked, printable

if TYPE_CHECKING:
    from mlflow import MlflowClient

TABLE = "failures.json"
# A server takes about ten a second.
TRACES_PER_RUN = 20


def log_table(client: "MlflowClient", run_id: str, failures: Sequence[Exhibit]) -> None:
    """MLflow's own log_table appends, so publishing again would double the rows."""
    columns = ["trial", "outcome", "completion", "pair's outcome", "pair's completion", "detail", "case"]
    rows = [
        [
            found.trial,
            found.outcome,
            _shown(found),
            found.pair.outcome if found.pair else "",
            _shown(found.pair),
            found.detail,
            found.case,
        ]
        for found in failures
    ]
    client.log_dict(run_id, {"columns": columns, "data": [list(map(printable, row)) for row in rows]}, TABLE)
    client.set_tag(run_id, "mlflow.loggedArtifacts", json.dumps([{"path": TABLE, "type": "table"}]))


def log_trace(tracking: Tracking, child: str, failure: Exhibit) -> None:
    """Its id comes from the trial's. MLflow's tracing API is passed by, as it is set up once for a whole process."""
    from mlflow.entities import Span, TraceInfo, TraceLocation, TraceState
    from mlflow.tracing.client import TracingClient
    from opentelemetry import trace
    from opentelemetry.sdk.trace import ReadableSpan

    id, began, nanoseconds = digest([child, failure.trial])[:32], int(failure.sent * 1e9), int(failure.seconds * 1e9)
    # MLflow renders a trace's texts as Markdown.
    asked, answer = fenced(marked(failure.asked, None)), fenced(_shown(failure) or failure.detail)
    attributes = {
        "mlflow.traceRequestId": f"tr-{id}",
        "mlflow.spanType": "LLM",
        "mlflow.spanInputs": {"last message": asked},
        "mlflow.spanOutputs": {f"{failure.arm}: {failure.outcome}": answer}
        | ({f"{pair.arm}: {pair.outcome}": fenced(_shown(pair))} if (pair := failure.pair) else {}),
    }
    span = ReadableSpan(
        failure.trial,
        trace.SpanContext(int(id, 16), int(id[:16], 16), is_remote=False),
        attributes={key: json.dumps(value) for key, value in attributes.items()},
        status=trace.Status(trace.StatusCode.ERROR, failure.outcome),
        start_time=began,
        end_time=began + nanoseconds,
    )
    client = TracingClient(tracking_uri())
    client.start_trace(
        TraceInfo(
            f"tr-{id}",
            TraceLocation.from_experiment_id(tracking.experiment_id),
            began // 10**6,
            TraceState.ERROR,
            request_preview=failure.trial,
            response_preview=failure.outcome,
            execution_duration=nanoseconds // 10**6,
            trace_metadata={"mlflow.sourceRun": child, "mlflow.trace_schema.version": "3"},
            tags={"mlflow.traceName": failure.trial, "arm": failure.arm, "finding": failure.outcome},
        )
    )
    client.log_spans(tracking.experiment_id, [Span(span)])


def _shown(exhibit: Exhibit | None) -> str:
    return marked(exhibit.text, exhibit.offset) if exhibit else ""
