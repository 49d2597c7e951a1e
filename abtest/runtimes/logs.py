"""Why a server stopped, from its log."""

import re

_EXCEPTION = re.compile(r"(?:[\w.]+(?:Error|Exception)|error): .*")
# Wrappers that point at an earlier error, and the optional imports that engines report as errors.
_NO_CAUSE = re.compile(r"root cause|EngineDeadError|[Ff]ailed to import|initialization failed|Ignore import error")
_DETAIL = re.compile(r"validation errors? for")
_PROCESS_PREFIX = re.compile(r"^\(\w+ pid=\d+\) (?:ERROR [\d: -]+\[[^]]*\] )?")
TAIL_LINES = 30


def cause_in(log: str) -> str | None:
    lines = [_PROCESS_PREFIX.sub("", line) for line in log.splitlines()]
    for number in reversed(range(len(lines))):
        if (match := _EXCEPTION.search(lines[number])) and not _NO_CAUSE.search(lines[number]):
            # pydantic names the problem on the lines that follow.
            details = lines[number + 1 : number + 3] if _DETAIL.search(match[0]) else []
            return " ".join([match[0], *(line.strip().partition(" [type=")[0] for line in details)])[:600]
    return None


def tail_of(log: str) -> str:
    return "\n".join(line[:400] for line in log.splitlines()[-TAIL_LINES:])
