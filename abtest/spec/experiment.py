"""The experiment as a whole."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from abtest.errors import InputError
from abtest.spec.arm import Arm, ArmSettings, Artifact, Encoding, Runtime, Sampling
from abtest.spec.load import Load, Trials
from abtest.spec.mitigations import Mitigations
from abtest.spec.section import Integer, Name, Number, Seconds, Section, problem_at, suggestion
from abtest.spec.workload import Workload

_SECTIONS: dict[str, type[Section]] = {
    "artifact": Artifact,
    "runtime": Runtime,
    "encoding": Encoding,
    "sampling": Sampling,
    "mitigations": Mitigations,
}
VARIABLES = [
    *("artifact", "model", "tokenizer", "config", "endpoint", "hardware", "capture", "mitigations"),
    *("runtime", "runtime.packages", "encoding", "encoding.files", "sampling", "sampling.eos_token_ids"),
    *(f"{name}.{field}" for name in list(_SECTIONS)[1:] for field in _SECTIONS[name].model_fields),
]
OPEN_VARIABLES = ("runtime.flags.", "runtime.env.", "config.")
"""Any name may follow these."""


def _variable(path: str) -> str:
    lower = path.lower()
    if lower.startswith("runtime.flags."):
        option, dot, field = path.split(".", 2)[2].lstrip("-").partition(".")
        return "runtime.flags." + option.lower().replace("_", "-") + dot + field
    if lower.startswith(OPEN_VARIABLES):
        return path
    if lower not in VARIABLES:
        guess = "artifact" if lower.startswith(("quant", "checkpoint", "weights")) else path
        raise ValueError(f'"{path}" is nothing that arms can differ in\n  {suggestion(guess, VARIABLES)}')
    return lower


def variables(names: Iterable[str]) -> list[str]:
    """`vary` from a command line, where commas may stand between names."""
    try:
        return [
            _variable(path.strip())
            for name in ([names] if isinstance(names, str) else names)
            for path in name.split(",")
        ]
    except ValueError as error:
        raise InputError(f"vary: {error}") from None


OneOrMany = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class Experiment(ArmSettings):
    name: Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]+$")]
    vary: Annotated[list[Annotated[str, AfterValidator(_variable)]], OneOrMany] = ["artifact"]
    """All that may differ between arms."""
    arms: Annotated[dict[Name, Arm], Field(min_length=1, max_length=32)]
    """The first is the baseline."""
    workload: Annotated[list[Workload], OneOrMany, Field(min_length=1)]
    load: Annotated[list[Load], OneOrMany, Field(min_length=1, max_length=64)] = [Load(concurrency=8)]
    trials: Trials = 1000
    """The most for each arm and load."""
    margin: Annotated[Number, Field(gt=0, lt=1)] = 0.02
    """A smaller difference in validity counts as equivalent. 0.02 is two points."""
    seed: Integer = 0
    stop_early: bool = True
    """Release an arm once its verdicts are settled."""
    share_server: bool = False
    """Run all loads on one server, in place of a fresh one for each."""
    request_timeout: Seconds = 3600
    """Seconds after which a request counts as an error."""
    restarts: Annotated[Integer, Field(ge=0, le=100)] = 2
    """How often a server that died is replaced."""
    queue_timeout: Seconds = 3600
    """Seconds to wait for a busy or autoscaling cluster."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        """Give each arm the shared settings, under its own."""
        if not isinstance(value, dict) or not isinstance(value.get("arms"), dict):
            return value
        shared = {key: value[key] for key in ArmSettings.model_fields if key in value}
        arms = {name: _arm_over(shared, {} if arm is None else arm) for name, arm in value["arms"].items()}
        return value | {"arms": arms}

    @model_validator(mode="after")
    def _endpoints_set_no_flags(self) -> Self:
        for name, arm in self.arms.items():
            if arm.endpoint and (arm.runtime.flags, arm.runtime.env) != (self.runtime.flags, self.runtime.env):
                raise problem_at(
                    "arms", f'"{name}" is an endpoint, so its own runtime.flags and env cannot take effect'
                )
        return self

    @property
    def loads(self) -> list[Load]:
        return [single for load in self.load for single in load.singly()]


def _arm_over(shared: dict[str, Any], arm: Any) -> Any:
    if not isinstance(arm, dict):
        return arm
    if isinstance(arm.get("mitigations"), list):  # a list replaces, so that [] means none
        shared = {key: value for key, value in shared.items() if key != "mitigations"}
    shared, arm = (
        {key: _SECTIONS[key].expand(item) if key in _SECTIONS else item for key, item in settings.items()}
        for settings in (shared, arm)
    )
    merged = _merge(shared, arm)
    if isinstance(shared.get("runtime"), dict) and isinstance(arm.get("runtime"), dict):
        engines = {str(settings["runtime"].get("engine", "vllm")).lower() for settings in (shared, merged)}
        if len(engines) > 1:  # one engine's release and interpreter mean nothing to another
            merged["runtime"] |= {key: arm["runtime"].get(key) for key in ("version", "python")}
    return merged


def _merge(base: Any, override: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return override
    return base | {key: _merge(base.get(key), value) for key, value in override.items()}
