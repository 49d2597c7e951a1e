"""Find out whether quantization, runtime, prompt or load breaks DeepSeek-V4 tool calls."""

from abtest.api import (
    compare,
    diagnose,
    export,
    failures,
    init,
    judge,
    lock,
    parsers,
    plan,
    proxy,
    report,
    reproduce,
    run,
    schema,
    show,
    submit,
    trials,
    ui,
)
from abtest.errors import AbtestError, InputError, RefusedError
from abtest.progress import Progress
from abtest.version import __version__

__all__ = [
    "AbtestError",
    "InputError",
    "Progress",
    "RefusedError",
    "__version__",
    "compare",
    "diagnose",
    "export",
    "failures",
    "init",
    "judge",
    "lock",
    "parsers",
    "plan",
    "proxy",
    "report",
    "reproduce",
    "run",
    "schema",
    "show",
    "submit",
    "trials",
    "ui",
]
