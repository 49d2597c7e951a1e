"""vLLM."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from packaging.version import Version

from abtest.artifacts.layout import Layout
from abtest.environments.install import Requirements
from abtest.runtimes.cpu import plugin
from abtest.runtimes.engine import Engine, Gauges, Parsers, Seat, Settings

_PARALLELISM = ("tensor-parallel-size", "data-parallel-size", "pipeline-parallel-size")
_GAUGES = re.compile(rb"\nvllm:num_(requests_running|requests_waiting|preemptions_total)(?:\{.*\})? ([\d.e+]+)")
_LOGGED_CHOICES = {
    "moe_kernel": re.compile(r"Using '?([\w-]+)'? (?:\w+ )?MoE (?:\w+ )?backend"),
    "attention_kernel": re.compile(r"Using (?:AttentionBackendEnum\.)?([A-Z0-9_]+) (?:attention )?backend"),
    "kv_format": re.compile(r"Using (?:DeepSeek's )?(\w+) KV cache format"),
}


class Vllm(Engine):
    name = "vllm"
    default_version = plugin.VLLM_VERSION
    oldest_version = "0.20.0"
    oldest_parser_version = "0.24.0"
    cpu_version = plugin.VLLM_VERSION
    owned_flags = frozenset(
        {"host", "port", "uds", "root-path", "api-key", "hf-token", "ssl-keyfile", "ssl-certfile", "config"}
        | {"model", "served-model-name", "revision", "tokenizer", "tokenizer-revision", "hf-config-path"}
        | {"generation-config", "override-generation-config", "skip-tokenizer-init", "grpc"}
        | {"nnodes", "node-rank", "master-addr", "master-port", "headless"}
    )
    owned_env = frozenset({"VLLM_HOST_IP", "VLLM_API_KEY", "VLLM_SERVER_DEV_MODE", "VLLM_TARGET_DEVICE"})
    env_prefixes = ("VLLM_",)
    context_flag = "max-model-len"
    info_route = "/server_info?config_format=json"
    ready_route = "/health"
    gauges_route = "/metrics"
    suspect_flags = {"enforce-eager": True, "enable-prefix-caching": False, "async-scheduling": False}
    reset_cache_route = "/reset_prefix_cache"
    parsers = {
        "v3.2": Parsers("deepseek_v32", "deepseek_v3"),
        "v4": Parsers("deepseek_v4", "deepseek_v4"),
        "v4.1": Parsers("deepseek_v41", "deepseek_v41"),
    }
    chat_fields = {"return_token_ids": True}
    logged_choices = _LOGGED_CHOICES

    def requirements(self, version: str, on_cpu: bool) -> Requirements:
        # /server_info answers 500 in an environment without pip.
        return Requirements((f"vllm=={version}", "pip"), plugin.UNUSED_PACKAGES if on_cpu else ())

    def program(self, seat: Seat) -> list[str]:
        return ["-m", "vllm.entrypoints.cli.main", "serve", str(seat.model_folder)]

    def defaults(self, seat: Seat, capture: str, flags: Mapping[str, Any]) -> Settings:
        defaults: dict[str, Any] = {"enable-prompt-tokens-details": True}
        if capture != "tokens":
            tools, reasoning = self.parsers[seat.dialect]
            defaults |= {"tokenizer-mode": tools, "enable-auto-tool-choice": True}
            defaults |= {"tool-call-parser": tools, "reasoning-parser": reasoning}
        # vLLM would give up after ten minutes. runtime.start_timeout is the limit that counts.
        env = {"VLLM_ENGINE_READY_TIMEOUT_S": "86400"}
        if not seat.gpus:
            defaults["enforce-eager"] = True
            env["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"  # spares importing everything twice
        elif seat.gpus > 1 and not flags.keys() & {*_PARALLELISM, "tp", "dp", "pp"}:
            defaults["tensor-parallel-size"] = seat.gpus
        return Settings(defaults, env)

    def owned(self, seat: Seat, env: Mapping[str, str]) -> Settings:
        flags: dict[str, Any] = {
            "host": "127.0.0.1",
            "port": seat.port,
            "served-model-name": seat.served_name,
            "generation-config": "vllm",
        }
        owned_env = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": seat.address, "VLLM_SERVER_DEV_MODE": "1"}
        if seat.leader:
            flags |= {"nnodes": seat.nodes, "node-rank": seat.rank}
            flags |= {"master-addr": seat.leader[0], "master-port": seat.leader[1]}
            flags |= {"headless": True} if seat.rank else {}
        if not seat.gpus:
            paths = [plugin.expose(seat.scratch), env.get("PYTHONPATH")]
            owned_env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        return Settings(flags, owned_env)

    def needs(self, layout: Layout, gpu_type: str | None) -> Settings:
        overrides: dict[str, Any] = {}
        # With no expert_dtype in the config, vLLM takes V4's experts for FP4.
        if layout.v4_experts == "fp8" and layout.config.get("expert_dtype") != "fp8":
            overrides["expert_dtype"] = "fp8"
        # It would cast these to FP8, leave them with no scale, and say nothing. An override replaces the whole entry.
        if modules := [f"model.{name.removeprefix('model.')}" for name in layout.unquantized_wo_a]:
            ignored = layout.quantization.get("ignored_layers") or layout.quantization.get("modules_to_not_convert")
            overrides["quantization_config"] = layout.quantization | {"ignored_layers": [*(ignored or []), *modules]}
        return Settings({"hf-overrides": overrides} if overrides else {}, {})

    def faults(self, layout: Layout, flags: Mapping[str, Any]) -> Iterator[str]:
        if layout.v4_experts == "fp8" and layout.has_e8m0_expert_scales:
            yield (
                "vLLM misreads the E8M0 scales of FP8 experts, and generates garbage with no error "
                "(vllm-project/vllm#43416). Serve this checkpoint with SGLang"
            )

    def traps(self, version: str, layout: Layout, gpus: int) -> Iterator[str]:
        if layout.is_v4 and "scale_fmt" not in layout.quantization and Version(version) < Version("0.24"):
            yield (
                "config.json has no quantization_config.scale_fmt. vLLM 0.20 dies on that with a KeyError; "
                "0.24 and later do not need it"
            )
        if layout.unquantized_wo_a and Version(version) < Version("0.36"):
            yield "wo_a is not stored as FP8. vLLM 0.36 has a path for that, and 0.27 has none"
        if gpus > 1 and Version(version) < Version("0.36"):
            yield "with several GPUs, this vLLM may open torch's rendezvous port on all interfaces; 0.36 does not"

    def choices(self, info: Mapping[str, Any]) -> dict[str, str]:
        config = info.get("vllm_config")
        if not isinstance(config, dict):
            return {}
        model, cache = config.get("model_config") or {}, config.get("cache_config") or {}
        chosen = {
            "dtype": model.get("dtype"),
            "quantization": model.get("quantization"),
            "context": model.get("max_model_len"),
            "kv_dtype": model.get("dtype") if cache.get("cache_dtype") == "auto" else cache.get("cache_dtype"),
            "block_size": cache.get("block_size"),
            "prefix_caching": cache.get("enable_prefix_caching"),
            "max_running": (config.get("scheduler_config") or {}).get("max_num_seqs"),
        }
        return {name: str(value).removeprefix("torch.") for name, value in chosen.items() if value is not None}

    def gauges(self, reply: bytes) -> Gauges | None:
        totals: Counter[bytes] = Counter()
        for name, value in _GAUGES.findall(reply):
            totals[name] += int(float(value))
        return (
            Gauges(totals[b"requests_running"], totals[b"requests_waiting"], totals[b"preemptions_total"])
            if totals
            else None
        )

    def grammar_fields(self, regex: str) -> dict[str, Any]:
        return {"structured_outputs": {"regex": regex}}

    def switched_off(self, flag: str) -> list[str]:
        return [f"--{flag}", "false"] if "." in flag else [f"--no-{flag}"]
