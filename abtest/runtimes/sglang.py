"""SGLang."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from abtest.artifacts.layout import Layout
from abtest.environments.install import Requirements
from abtest.runtimes.engine import Engine, Gauges, Parsers, Seat, Settings

_GPU_ONLY = (
    *("cuda-python", "flashinfer-python", "humming-kernels", "kernels", "numba", "nvidia-cutlass-dsl"),
    *("nvidia-mathdx", "nvshmem4py-cu13", "quack-kernels", "sgl-deep-ep", "sgl-deep-gemm", "sgl-fa3"),
    *("sgl-flash-mla", "sglang-kernel", "tilelang", "tml-renderers", "torch-memory-saver"),
    *("cuda-tile", "flash-attn-4", "tokenspeed-mla"),
)
_UNUSED = ("datasets", "modelscope", "outlines", "py-spy", "timm", "torchaudio", "torchcodec")
_CPU_FLAGS = {
    "device": "cpu",
    "attention-backend": "torch_native",
    # SGLang's own model classes need compiled kernels.
    "model-impl": "transformers",
    "max-total-tokens": 32768,
    "sleep-on-idle": True,
}
_HOPPER = ("H100", "H200", "H20", "H800")


class _Rank(msgspec.Struct):
    num_running_reqs: int
    num_waiting_reqs: int
    num_unreceived_reqs: int = 0


class _Loads(msgspec.Struct):
    loads: list[_Rank]


class Sglang(Engine):
    name = "sglang"
    default_version = "1.0.1"
    oldest_version = oldest_parser_version = "0.5.22"
    cpu_version = "1.0.1"
    owned_flags = frozenset(
        {"host", "port", "api-key", "admin-api-key", "ssl-keyfile", "ssl-certfile", "config", "grpc-mode"}
        | {"model-path", "model", "served-model-name", "revision", "tokenizer-path", "skip-tokenizer-init"}
        | {"sampling-defaults", "preferred-sampling-params", "allow-auto-truncate"}
        | {"nnodes", "node-rank", "dist-init-addr", "nccl-init-addr"}
    )
    owned_env = frozenset({"SGLANG_HOST_IP", "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE"})
    env_prefixes = ("SGLANG_", "SGL_")
    context_flag = "context-length"
    info_route = "/server_info"
    # /health would generate a token.
    ready_route = "/ready"
    # The gauges on /metrics lag by up to 40 steps.
    gauges_route = "/v1/loads"
    suspect_flags = {"disable-radix-cache": True, "disable-overlap-schedule": True}
    reset_cache_route = "/flush_cache"
    parsers = {
        "v3.2": Parsers("deepseekv32", "deepseek-v3"),
        "v4": Parsers("deepseekv4", "deepseek-v4"),
        "v4.1": Parsers("deepseekv41", "deepseek-v41"),
    }
    chat_fields = {"return_input_ids_in_sglext": True, "return_output_ids_in_sglext": True}

    def requirements(self, version: str, on_cpu: bool) -> Requirements:
        if not on_cpu:
            return Requirements((f"sglang=={version}",))
        # DeepSeek's own build of the encoder stands in for SGLang's, which has the same module name.
        needed = ("deepseek-recipe==0.2.0", "dill", "jsonschema", "loguru")
        return Requirements((f"sglang=={version}", *needed), (*_GPU_ONLY, *_UNUSED, "sgl-deepseek-recipe"))

    def program(self, seat: Seat) -> list[str]:
        return ["-m", "sglang.launch_server", "--model-path", str(seat.model_folder)]

    def defaults(self, seat: Seat, capture: str, flags: Mapping[str, Any]) -> Settings:
        defaults: dict[str, Any] = {"enable-metrics": True, "enable-cache-report": True}
        if capture != "tokens":
            tools, reasoning = self.parsers[seat.dialect]
            defaults |= {"tool-call-parser": tools, "reasoning-parser": reasoning}
        # torch's TCP rendezvous would listen on all interfaces. But nodes and replicas cannot share a file.
        replicated = any(str(flags.get(name, 1)) != "1" for name in ("dp", "dp-size", "data-parallel-size"))
        by_tcp = seat.leader or (replicated and not flags.get("enable-dp-attention"))
        env = {} if by_tcp else {"SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{seat.scratch}/rendezvous"}
        if not seat.gpus:
            return Settings(defaults | _CPU_FLAGS, env | {"TORCHDYNAMO_DISABLE": "1"})
        if seat.gpus > 1 and not any(flag.startswith(("tp", "dp", "pp")) or "parallel-size" in flag for flag in flags):
            defaults["tp-size"] = seat.gpus
        return Settings(defaults, env)

    def owned(self, seat: Seat, env: Mapping[str, str]) -> Settings:
        flags: dict[str, Any] = {
            "host": "127.0.0.1",
            "port": seat.port,
            "served-model-name": seat.served_name,
            "sampling-defaults": "openai",
        }
        if seat.leader:
            flags |= {"nnodes": seat.nodes, "node-rank": seat.rank, "dist-init-addr": "{}:{}".format(*seat.leader)}
        return Settings(flags, {"SGLANG_HOST_IP": seat.address})

    def needs(self, layout: Layout, gpu_type: str | None) -> Settings:
        needs = Settings({}, {"SGLANG_OPT_FP8_WO_A_GEMM": "0"} if layout.unquantized_wo_a else {})
        if layout.is_v4 and "swiglu_limit" not in layout.config:  # transformers assumes V4's value, and SGLang none
            needs |= Settings({"json-model-override-args": {"swiglu_limit": 10.0}}, {})
        if layout.v4_experts == "fp8":
            return needs | Settings({}, {"SGLANG_DSV4_FP4_EXPERTS": "0"})
        if layout.v4_experts == "mxfp4" and (gpu_type or "").upper() in _HOPPER:
            return needs | Settings({"moe-runner-backend": "marlin"}, {})
        return needs

    def faults(self, layout: Layout, flags: Mapping[str, Any]) -> Iterator[str]:
        if layout.is_v4 and flags.get("kv-cache-dtype") in ("bf16", "bfloat16"):
            yield "SGLang keeps V4's KV cache only in FP8 on a GPU, and dies on bf16 once the weights have loaded"

    def choices(self, info: Mapping[str, Any]) -> dict[str, str]:
        # max_running_requests is left out: SGLang sizes it by the memory that the weights leave.
        fields = {
            "dtype": "dtype",
            "quantization": "quantization",
            "kv_dtype": "kv_cache_dtype",
            "block_size": "page_size",
            "attention_kernel": "attention_backend",
            "moe_kernel": "moe_runner_backend",
        }
        return {name: str(info[field]) for name, field in fields.items() if info.get(field) is not None}

    def takes_seeds(self, info: Mapping[str, Any]) -> bool:
        # On a CPU, one seeded request kills the server.
        return info.get("device") != "cpu"

    def gauges(self, reply: bytes) -> Gauges | None:
        ranks = msgspec.json.decode(reply, type=_Loads).loads
        waiting = sum(rank.num_waiting_reqs + rank.num_unreceived_reqs for rank in ranks)
        return Gauges(sum(rank.num_running_reqs for rank in ranks), waiting, None)

    def grammar_fields(self, regex: str) -> dict[str, Any]:
        return {"regex": regex}

    def switched_off(self, flag: str) -> list[str]:
        return []
