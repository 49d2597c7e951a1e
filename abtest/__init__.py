"""Find out whether quantization, runtime, prompt or load breaks DeepSeek-V4 tool calls."""

from abtest.api import diagnose, init, judge, lock, parsers, plan, proxy, report, reproduce, run, submit
from abtest.errors import AbtestError, InputError, RefusedError
from abtest.progress import Progress
from abtest.version import __version__

__all__ = [
    "AbtestError",
    "InputError",
    "Progress",
    "RefusedError",
    "__version__",
    "diagnose",
    "init",
    "judge",
    "lock",
    "parsers",
    "plan",
    "proxy",
    "report",
    "reproduce",
    "run",
    "submit",
]
