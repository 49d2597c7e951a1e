"""An arm: one artifact on one runtime with one way of prompting."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator

from abtest.spec.mitigations import Mitigations
from abtest.spec.section import AnyCase, Count, Integer, Number, Seconds, Section, problem_at

Capture = Literal["tokens", "chat", "chat-stream"]


class Artifact(Section):
    source: Annotated[str, Field(min_length=1)]
    """A Hub repo, optionally with @revision, or a folder."""
    quantize: Annotated[Literal["fp8", "mxfp4"], AnyCase] | None = None
    """Derive this form from the source."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"source": value, "quantize": None} if isinstance(value, str) else value


class Runtime(Section):
    engine: Annotated[Literal["vllm", "sglang"], AnyCase] = "vllm"
    version: Annotated[str, Field(pattern=r"^\d[\w.+]*$")] | None = None
    """The engine's release. By default, the newest that abtest is tested with."""
    python: str | None = None
    """An interpreter that already has the engine. Without it, abtest installs the engine."""
    gpus: Annotated[Integer, Field(ge=0)] | None = None
    """For each server. By default one if there is one, and the CPU otherwise."""
    gpu_type: Annotated[str, Field(pattern=r"^[\w.-]+$")] | None = None
    """As Ray names it, such as H100."""
    nodes: Count = 1
    """How many nodes one server spans. Its GPUs are split evenly."""
    flags: dict[str, JsonValue] = {}
    """The engine's command-line options, without the dashes."""
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], str | None] = {}
    """The server's environment variables."""
    start_timeout: Seconds = 3600
    """Seconds that a server may take to load."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        if isinstance(value, str):
            engine, _, version = value.partition("==")
            return {"engine": engine, **({"version": version} if version else {})}
        if isinstance(value, dict) and isinstance(value.get("flags"), dict):
            return value | {"flags": _spelt_one_way(value["flags"])}
        return value

    @field_validator("flags", "env")
    @classmethod
    def _null_removes(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in sorted(settings.items()) if value is not None}

    @model_validator(mode="after")
    def _gpus_fit_nodes(self) -> Self:
        if self.nodes > 1 and (self.gpus is None or self.gpus % self.nodes):
            raise problem_at("nodes", "needs gpus, as a multiple of nodes")
        if self.gpu_type and self.gpus == 0:
            raise problem_at("gpu_type", "contradicts gpus: 0")
        return self


def _spelt_one_way(flags: dict[str, Any]) -> dict[str, Any]:
    spelt: dict[str, Any] = {}
    for flag, value in flags.items():
        option, dot, field = flag.lstrip("-").partition(".")
        name = option.replace("_", "-").lower() + dot + field
        if name in spelt:
            raise problem_at("flags", f'"{name}" is given twice')
        if not name or "=" in name or " " in name:
            raise problem_at("flags", f'"{name.partition("=")[0]}": write a flag as name: value')
        spelt[name] = value
    return spelt


class Encoding(Section):
    name: Annotated[Literal["deepseek-v4", "deepseek-v4.1", "checkpoint"], AnyCase] = "deepseek-v4"
    """`checkpoint` is the artifact's own encoding/encoding_dsv4.py."""
    thinking: bool = True
    effort: Annotated[Literal["low", "high", "max"], AnyCase] | None = None
    """As the checkpoint's own encoder means it. By default there is no preamble."""
    special_tokens: Annotated[Literal["deepseek", "chatml"], AnyCase] = "deepseek"
    """How role markers are spelt."""
    trust_remote_code: bool = False
    """Allows `checkpoint`, which runs the repo's code."""

    @model_validator(mode="after")
    def _checkpoint_is_trusted(self) -> Self:
        if self.name == "checkpoint" and not self.trust_remote_code:
            raise ValueError(
                "checkpoint runs the artifact's own Python code\n"
                "  If you trust it, write encoding: {name: checkpoint, trust_remote_code: true}."
            )
        if self.name == "checkpoint" and self.special_tokens != "deepseek":
            raise problem_at("special_tokens", "a checkpoint's encoder spells them itself")
        return self

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class Sampling(Section):
    """A value left out comes from the artifact's generation_config.json, or else is neutral."""

    temperature: Annotated[Number, Field(ge=0, le=2)] | None = None
    top_p: Annotated[Number, Field(gt=0, le=1)] | None = None
    top_k: Annotated[Integer, Field(ge=-1)] | None = None
    min_p: Annotated[Number, Field(ge=0, le=1)] | None = None
    repetition_penalty: Annotated[Number, Field(gt=0)] | None = None
    presence_penalty: Annotated[Number, Field(ge=-2, le=2)] | None = None
    frequency_penalty: Annotated[Number, Field(ge=-2, le=2)] | None = None
    max_tokens: Count | None = None


def base_url(url: str) -> str:
    """An endpoint's URL, ending in its API's root."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected a URL such as http://HOST:PORT/v1")
    if parts.username or parts.password or parts.query or parts.fragment:
        raise ValueError("a URL is stored, so it may hold no credentials or query\n  Use api_key_env.")
    return url.rstrip("/") + ("" if parts.path.strip("/") else "/v1")


class ArmSettings(Section):
    """What the experiment sets for all arms, and an arm may override."""

    artifact: Artifact | None = None
    endpoint: Annotated[str, AfterValidator(base_url)] | None = None
    """A server that already runs. `artifact` then names only its tokenizer's source."""
    served_model: str | None = None
    """Which of the endpoint's models to use, if it has several."""
    api_key_env: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")] | None = None
    """The name of the environment variable that holds the endpoint's API key."""
    runtime: Runtime = Runtime()
    encoding: Encoding = Encoding()
    sampling: Sampling = Sampling()
    capture: Annotated[Capture, AnyCase] = "tokens"
    """Send token ids, or go through the server's own encoder and parser."""
    mitigations: Mitigations = Mitigations()
    launches: Annotated[Count, Field(le=100)] = 1
    """Split the trials over this many fresh servers, and count the noise between them."""
    replicas: Annotated[Count, Field(le=100)] = 1
    """Spread the trials over this many servers at once. Each holds the full load."""


class Arm(ArmSettings):
    artifact: Artifact

    @model_validator(mode="after")
    def _settings_suit_the_server(self) -> Self:
        if self.endpoint:
            for key in ("launches", "replicas"):
                if getattr(self, key) > 1:
                    raise problem_at(key, "abtest cannot launch an endpoint")
            if self.artifact.quantize:
                raise problem_at("artifact", "an endpoint's artifact names only its tokenizer: drop quantize")
        return self
