"""What is wrong with a prompt that a server rendered. A difference that loses or moves nothing is harmless."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from abtest.dsml.calls import json_value, read_invokes
from abtest.dsml.conversation import Message, PastCall
from abtest.dsml.judge import same_json
from abtest.dsml.scan import MARKER_TOKEN, Dialect, scan
from abtest.dsml.tools import Tool, toolbox

_GENERATION_PROMPT = re.compile(rf"</?think>(\s*<{MARKER_TOKEN}[^<>]*>\s*)*\Z")
_SAMPLE = 60


def render_faults(
    prompt: str, messages: Sequence[Message], tools: Sequence[Tool], dialect: Dialect = "v4"
) -> list[str]:
    faults = [*_tool_faults(prompt, messages, tools), *_history_faults(prompt, messages, dialect)]
    if not _GENERATION_PROMPT.search(prompt[-400:]):
        faults.append("the prompt does not end by opening the assistant's turn")
    return faults


def without_quotes_of(text: str, prompt: str, messages: Sequence[Message]) -> str:
    """With blanks for the messages' own paragraphs that hold `text`, so that what is left of it is the server's."""
    for quoting in (part for message in messages for part in _paragraphs(message) if text in part):
        prompt = prompt.replace(quoting, " " * len(quoting), 1)
    return prompt


def _tool_faults(prompt: str, messages: Sequence[Message], tools: Sequence[Tool]) -> Iterator[str]:
    places, described = {}, without_quotes_of('"name":', prompt, messages)
    for name, schema in toolbox(tools).schemas.items():
        found = re.search(rf'"name":\s*"{re.escape(name)}"', described)
        if found is None:
            yield f'the tool "{name}" is not described'
            continue
        places[name] = found.start()
        for parameter in schema.declared:
            if not any(f"{json.dumps(parameter, ensure_ascii=escaped)}:" in prompt for escaped in (False, True)):
                yield f'the parameter "{parameter}" of "{name}" is not described'
    if places and MARKER_TOKEN not in prompt[: min(places.values())]:
        yield "the tools come with no instructions for DSML"
    system = messages[0].content.strip()[:_SAMPLE] if messages[0].role == "system" else ""
    if places and system and prompt.find(system) > min(places.values()):
        yield "the tools stand before the system prompt, not after it"


def _history_faults(prompt: str, messages: Sequence[Message], dialect: Dialect) -> Iterator[str]:
    rendered = [(invoke.name, invoke.arguments) for invoke in read_invokes(prompt, scan(prompt, dialect))[0]]
    for number, message in enumerate(messages, 1):
        if message.role != "developer" and any(part not in prompt for part in _paragraphs(message)):
            yield f"message {number} ({message.role}) is missing or cut"
        for call in message.calls:
            if not _is_among(call, rendered):
                yield f'the call to "{call.name}" in message {number} is missing, or its arguments are not intact'


def _paragraphs(message: Message) -> Iterator[str]:
    """Engines join a message's parts differently, so each is looked for by itself."""
    return (part.strip() for part in message.content.split("\n\n") if not part.startswith("[Unsupported"))


def _is_among(call: PastCall, rendered: Sequence[tuple[str, dict[str, Any]]]) -> bool:
    arguments = json_value(call.arguments)
    return any(
        name == call.name and (not isinstance(arguments, dict) or same_json(arguments, given))
        for name, given in rendered
    )
