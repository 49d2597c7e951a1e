import json
from pathlib import Path

import pytest

from abtest.dsml.prompt import Prompt, pack
from abtest.runtimes.command import inherited, server_command
from abtest.runtimes.engine import Seat, Settings
from abtest.runtimes.engines import ENGINES
from abtest.runtimes.wire import BadReplyError, read_completion

VLLM = ENGINES["vllm"]


def command(gpus, **flags):
    arguments, env = server_command(VLLM, Seat(Path("/m"), "x", 1, Path.cwd(), gpus), "tokens", Settings(flags, {}))
    return " ".join(arguments), env


def test_on_a_gpu_it_is_stock_vllm_on_loopback_with_telemetry_off():
    arguments, env = command(4)
    assert "--host 127.0.0.1" in arguments
    assert "--tensor-parallel-size 4" in arguments
    assert (env["VLLM_NO_USAGE_STATS"], env["VLLM_HOST_IP"]) == ("1", "127.0.0.1")
    assert "PYTHONPATH" not in env
    assert "PYTHONPATH" in command(0)[1]


@pytest.mark.parametrize(("engine", "parser"), [("vllm", "deepseek_v41"), ("sglang", "deepseekv41")])
def test_the_chat_route_parses_the_arms_dialect(engine, parser):
    seat = Seat(Path("/m"), "x", 1, Path.cwd(), 1, dialect="v4.1")
    assert f"--tool-call-parser {parser} " in " ".join(
        server_command(ENGINES[engine], seat, "chat", Settings({}, {}))[0]
    )


@pytest.mark.parametrize(("flags", "shared"), [({}, True), ({"dp-size": 2}, False)])
def test_only_one_sglang_replica_meets_in_a_file(flags, shared):
    _, env = server_command(ENGINES["sglang"], Seat(Path("/m"), "x", 1, Path.cwd(), 4), "tokens", Settings(flags, {}))
    assert ("SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE" in env) == shared


def test_spells_each_kind_of_flag_value():
    arguments, _ = command(1, on=True, off=False, list=[1, 2], json={"b": 1, "a": "x"})
    assert '--on --no-off --list 1 2 --json {"a": "x", "b": 1}' in arguments


def test_the_shell_lends_a_server_no_engine_setting_and_no_secret():
    assert inherited(VLLM, {"VLLM_USE_X": "1", "HF_TOKEN": "hf_secret", "NCCL_DEBUG": "1"}) == {"NCCL_DEBUG": "1"}


def test_reads_captured_replies(data):
    sample = json.loads((data / "wire/vllm/completions_dsml.json").read_text())
    completion = read_completion(
        json.dumps(sample["response"]).encode(), Prompt.of([pack(sample["request"]["prompt"])])
    )
    assert completion.text.endswith("</｜DSML｜tool_calls>")
    assert (len(completion.ids), completion.cached_tokens, completion.server_prompt) == (74, 0, None)
    error = json.loads((data / "wire/vllm/error_context.json").read_text())["response"]
    with pytest.raises(BadReplyError, match=r"^max_tokens=5000 cannot be greater"):
        read_completion(json.dumps(error).encode(), Prompt.of([]))


def test_tells_the_kv_dtype_behind_auto(data):
    assert VLLM.choices(json.loads((data / "wire/vllm/server_info.json").read_text()))["kv_dtype"] == "bfloat16"
