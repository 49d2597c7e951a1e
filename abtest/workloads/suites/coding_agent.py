"""A coding agent's first turn: a long system prompt, 13 verbose tools, and a task."""

from collections.abc import Iterator
from typing import Any

from abtest.dsml.conversation import Message
from abtest.dsml.findings import Call
from abtest.dsml.judge import Expectation
from abtest.dsml.tools import Tool, read_tools
from abtest.workloads.case import Case, Step
from abtest.workloads.suites.parts import RULE, Order, data, exchange, text

_SMALL_TASKS_OF_A_KIND = 4


def cases(order: Order) -> Iterator[Case]:
    tasks, tools = data("agent_tasks.yaml"), read_tools(data("agent_tools.yaml"))
    kinds = ["inspect", "run", "no_call"] if order.small else list(tasks)
    metadata = [Message("developer", text("agent_permissions.md")), Message("user", text("agent_environment.md"))]
    system = text("agent_system.md")
    if order.small:
        system, tools = system.partition(".")[0] + ".", [_brief(tools[0])]
        metadata = [
            *exchange("Which user am I?", Call("exec_command", {"cmd": "whoami"})),
            *exchange("Where am I?", Call("exec_command", {"cmd": "pwd"})),
        ]
    repeats = 2 if order.workload.duplicate_metadata else 1
    opening = [Message("system", system), *metadata * repeats]
    for kind in order.levels({"task": kinds}).get("task", kinds):
        for number, task in enumerate(tasks[kind][: _SMALL_TASKS_OF_A_KIND if order.small else None], 1):
            task = {"ask": task} if isinstance(task, str) else task
            yield Case(
                f"{kind}-{number}",
                [*opening, Message("user", task["ask"])],
                tools,
                Expectation(kind != "no_call", task.get("tool"), task.get("arguments", {})),
                RULE,
                axes={"task": kind, "metadata": "twice" if repeats == 2 else "once"},
                steps=tuple(Step(step["result"], Expectation(step.get("call"))) for step in task.get("steps", [])),
            )


def _brief(tool: Tool) -> Tool:
    schema: dict[str, Any] = tool.parameters or {}
    properties = {name: {"type": schema["properties"][name]["type"]} for name in schema["required"]}
    parameters = {"type": "object", "properties": properties, "required": schema["required"]}
    return Tool(tool.name, str(tool.description).partition(",")[0] + ".", parameters)
