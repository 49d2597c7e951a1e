"""Judge the message that a server's parser delivered, as its client would find it."""

from abtest.dsml.calls import Invoke, json_value
from abtest.dsml.conversation import Message
from abtest.dsml.findings import Fault, Finding, Judgment
from abtest.dsml.judge import Expectation, concluded
from abtest.dsml.scan import MARKER
from abtest.dsml.tools import Toolbox


def judge_message(message: Message, tools: Toolbox, expectation: Expectation, *, truncated: bool) -> Judgment:
    """It cannot see what the parser repaired. Offsets count within the content."""
    faults = [Fault(Finding.TRUNCATED, len(message.content))] if truncated else []
    if marker := MARKER.search(message.content):
        faults.append(Fault(Finding.MALFORMED_TAG, marker.start() - 1, "markup in the content"))
    if not message.calls and MARKER.search(message.reasoning or ""):
        faults.append(Fault(Finding.CALL_IN_REASONING, 0))
    invokes = []
    for call in message.calls:
        arguments = json_value(call.arguments or "{}")
        if not isinstance(arguments, dict):
            faults.append(Fault(Finding.BAD_JSON_VALUE, 0, call.name))
            arguments = {}
        if MARKER.search(call.arguments):
            faults.append(Fault(Finding.MALFORMED_TAG, 0, "markup in the arguments"))
        invokes.append(Invoke(call.name, 0, arguments, dict.fromkeys(arguments, 0)))
    return concluded(message.content, 0, invokes, faults, tools, expectation)
