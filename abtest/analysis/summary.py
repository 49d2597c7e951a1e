"""The shape of summary.json."""

from collections import Counter
from typing import Any, Literal

import msgspec

from abtest.analysis.verdict import Verdict
from abtest.artifacts.lineage import Lineage

# Without it, MLflow opens its GenAI pages, which show no runs.
_WORKFLOW = "workflowType=machine_learning"


class Holding(msgspec.Struct):
    """Seconds from taking GPUs, or a share of a CPU, to releasing them."""

    launches: int = 0
    load: float = 0
    generate: float = 0
    idle: float = 0
    gpu_hours: float = 0


class ArmSummary(msgspec.Struct, kw_only=True):
    status: Literal["ok", "load_failed", "crashed", "incomplete", "refused"]
    cause: str | None = None
    log_tail: str | None = None
    artifact: str
    formats: dict[str, str]
    pinned: bool
    """False for an endpoint, whose weights cannot be verified."""
    parsed_only: bool
    """The server gives no raw output, so its figures are of parsed messages, whose faults it may have repaired."""
    lineage: Lineage | None
    differs_in: list[str]
    """From the baseline."""
    runtime: str | None
    device: Literal["gpu", "cpu", "endpoint"] | None
    hardware: str | None
    driver: str | None
    engine_choices: dict[str, str]
    artifact_settings: dict[str, Any]
    """What abtest set so that the artifact's format loads."""
    honours_seeds: bool | None
    restarts: int
    held: Holding | None = None


class Share(msgspec.Struct):
    """One launch's or replica's part of a result."""

    launch: int
    replica: int
    trials: int
    valid: int
    errors: int


class Cell(msgspec.Struct):
    """The trials at one level of one axis, without errors."""

    completions: int
    valid: int


class Bin(msgspec.Struct):
    low: int
    high: int
    completions: int
    valid: int


class Served(msgspec.Struct, kw_only=True):
    """The load as it was really delivered. None is what was not reported, or does not apply."""

    held: float | None
    """The share of the steady phase with the set number of requests in flight."""
    mean_in_flight: float | None
    most_in_flight: int
    trials_at_full_load: int | None
    """Those that had at least 90% of the set number in flight, on average while they ran."""
    server_running: float | None
    server_most_running: int | None
    server_waiting: float | None
    preemptions: int | None
    cache_hit_share: float | None
    cancelled: int
    background: int
    latency: dict[str, float]
    first_token: dict[str, float]
    trials_per_second: float | None
    """For each server."""
    tokens_per_second: float | None
    limits: list[str] = []
    """The ways in which it fell short of what was asked."""


class Result(msgspec.Struct, kw_only=True):
    arm: str
    load: str
    trials: int
    """Valid, invalid and errors together."""
    valid: int
    errors: int
    findings: dict[str, int]
    """Each invalid trial under its primary finding, the commonest first."""
    well_formed: int
    grounded: int
    parsed_only: bool
    delivered_valid: int | None
    """On the chat route: how many parsed messages a client could use."""
    boundaries: dict[str, int]
    """On the chat route: each failure, under the first boundary at which it was wrong."""
    valid_after_repair: int | None
    """With retries or aliases. `valid` always counts first attempts."""
    errors_after_repair: int
    episodes: dict[str, int]
    """How many took each course."""
    axes: dict[str, dict[str, Cell]]
    concurrency: int
    interval: tuple[float, float]
    """Of the validity."""
    served: Served
    by_order: list[Bin]
    by_length: list[Bin]
    by_in_flight: list[Bin]
    output_tokens: int
    servers: list[Share]
    ended: bool = True
    """Whether the load has no more trials to run on this arm."""

    @property
    def completions(self) -> int:
        return self.trials - self.errors

    @property
    def validity(self) -> float | None:
        return self.valid / self.completions if self.completions else None


class CaseDifference(msgspec.Struct):
    case: str
    pairs: int
    difference: float


class Spread(msgspec.Struct):
    """How the difference falls over the cases. A description, not a test."""

    worse: int
    same: int
    better: int
    largest: list[CaseDifference]


class Estimate(msgspec.Struct):
    difference: float | None
    interval: tuple[float, float]
    verdict: Verdict


class Comparison(msgspec.Struct, kw_only=True):
    arm: str
    baseline: str
    load: str
    difference: float | None
    """In validity, arm minus baseline, over the pairs with no error."""
    interval: tuple[float, float]
    verdict: Verdict
    passes_gate: bool
    pairs: int
    pairs_with_errors: int
    only_baseline_valid: int
    only_arm_valid: int
    cases: Spread
    stopped_early: bool = False
    soaked: bool = True
    """Whether a server of each arm took enough requests under the load for a fault that sets in late to show."""
    lost_after_generation: tuple[int, int] = (0, 0)
    """Pairs in which both arms wrote valid DSML, and only the baseline's, or only the arm's, response spoilt it."""
    after_repair: Estimate | None = None
    """The same comparison after retries and aliases, if either arm has them."""
    trials_to_settle: int | None = None
    """For each arm, in all. Only for an inconclusive verdict that more trials can settle."""


class LoadEffect(msgspec.Struct):
    """An arm's validity under a load, minus its validity under the gentlest."""

    arm: str
    load: str
    reference: str
    difference: float
    interval: tuple[float, float]
    hurts: bool
    greedy_changed: float | None
    """At temperature 0: the share of outputs that are not the case's first under the reference."""
    greedy_changed_at_reference: float | None


class Interaction(msgspec.Struct):
    """A load's effect on an arm, minus its effect on the baseline."""

    arm: str
    baseline: str
    load: str
    difference: float
    interval: tuple[float, float]
    hurt_more: str | None


class Onset(msgspec.Struct):
    arm: str
    load: str
    after_requests: int
    validity_before: float
    validity_after: float


class Aftermath(msgspec.Struct):
    """The serial check around a load."""

    arm: str
    load: str
    trials: int
    valid_before: int
    valid_after: int
    lasting: bool


class LoadAnalysis(msgspec.Struct, kw_only=True):
    effects: list[LoadEffect]
    interactions: list[Interaction]
    onsets: list[Onset]
    aftermaths: list[Aftermath]
    damaged_beforehand: list[tuple[str, str]]
    """Each arm and load whose server an earlier load had damaged. They get no verdict."""


class Tracking(msgspec.Struct):
    uri: str
    experiment_id: str
    run_id: str

    @property
    def link(self) -> str | None:
        """To the arms' charts. None for a store that no server stands in front of."""
        return self.charts_at(self.uri) if self.uri.startswith("http") else None

    def charts_at(self, server: str) -> str:
        return f"{self._runs_at(server)}?{_WORKFLOW}&compareRunsMode=CHART&viewStateShareKey={self.run_id}"

    def report_at(self, server: str) -> str:
        return f"{self._runs_at(server)}/{self.run_id}/artifacts/report.html?{_WORKFLOW}"

    def _runs_at(self, server: str) -> str:
        return f"{server.rstrip('/')}/#/experiments/{self.experiment_id}/runs"


class Summary(msgspec.Struct, kw_only=True):
    name: str
    answer: list[str]
    arms: dict[str, ArmSummary]
    results: list[Result]
    comparisons: list[Comparison]
    loads: LoadAnalysis
    margin: float
    notes: list[str]
    folder: str | None = None
    mlflow: Tracking | None = None

    @property
    def finished(self) -> bool:
        """An arm that cannot load is a result, unless it is the baseline."""
        baseline, *others = (arm.status for arm in self.arms.values())
        return baseline == "ok" and set(others) <= {"ok", "load_failed"}

    @property
    def passes_gate(self) -> bool:
        all_ran = all(arm.status == "ok" for arm in self.arms.values())
        all_compared = 0 < len({found.arm for found in self.comparisons}) == len(self.arms) - 1
        all_compared &= not self.loads.damaged_beforehand
        return all_ran and all_compared and all(found.passes_gate for found in self.comparisons)

    @property
    def finding_counts(self) -> Counter[str]:
        return sum((Counter(result.findings) for result in self.results), Counter[str]())

    def comparison_of(self, result: Result) -> Comparison | None:
        return next((c for c in self.comparisons if (c.arm, c.load) == (result.arm, result.load)), None)

    def verdict_of(self, result: Result) -> str:
        found = self.comparison_of(result)
        return "baseline" if result.arm == next(iter(self.arms)) else found.verdict if found else "-"

    @classmethod
    def from_json(cls, text: bytes) -> "Summary":
        return msgspec.json.decode(text, type=cls)

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self), indent=2).decode()
