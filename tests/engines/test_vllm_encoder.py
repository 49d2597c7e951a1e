import json
import re
import subprocess
from pathlib import Path

import pytest

import abtest
from abtest.locking.resolve import resolve
from abtest.runtimes.chat import conversation_fields
from abtest.spec.file import ExperimentFile
from tests.support.checkpoints import text_of
from tests.support.completions import request
from tests.workloads.test_mitigations import POISONED

pytestmark = pytest.mark.engine

SUITES = [
    {"suite": suite, "size": size} for suite in ("coding-agent", "grounding", "syntax") for size in ("small", "full")
]
ROLES = [
    ["developer", "user"],
    ["system", "developer", "developer", "user", "user"],
    ["user", "assistant", "user", "developer"],
    ["system", "latest_reminder", "user", "assistant", "user"],
]


def test_our_prompts_equal_those_of_vllms_v4_encoder(experiment, cpu_python, v4_stand_in):
    turns = [
        [{"role": role, "content": f"{role} é {n}", "reasoning": "hm"} for n, role in enumerate(roles)]
        for roles in ROLES
    ]
    requests = [request(messages=messages, **tools) for messages in [*turns, POISONED] for tools in ({}, {"tools": []})]
    arms = {"off": {}} | {
        effort: {"encoding": {"thinking": True, "effort": effort}} for effort in ("low", "high", "max")
    }
    path = experiment(arms, requests, workload=[{"requests": "requests.jsonl"}, *SUITES])
    resolved = resolve(ExperimentFile(path), None, abtest.Progress())
    asked = [(question, arm) for arm, questions in resolved.questions.items() for question in questions]
    bodies = [conversation_fields(question, resolved.lock.arms[arm].encoding.effort) for question, arm in asked]
    program = [cpu_python("vllm"), Path(__file__).with_name("render_with_vllm.py"), v4_stand_in]
    output = subprocess.run(program, input=json.dumps(bodies), capture_output=True, text=True, check=True).stdout
    for (question, arm), theirs in zip(asked, json.loads(output.splitlines()[-1]), strict=True):
        ours = text_of(question.prompt.ids)
        if question.thinking and not question.case.tools and question.messages[-1].role != "developer":
            ours = re.sub(r"<｜User｜>developer é \d", "", ours)  # vLLM drops these along with past reasoning
        theirs = theirs.replace('">\n\n</｜DSML｜invoke>', '">\n</｜DSML｜invoke>')  # a call with no arguments
        assert ours == theirs, (arm, question.case.id)
