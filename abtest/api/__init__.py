"""The steps of each command, in order. Heavy imports wait until a command needs them."""

from abtest.api.experiments import init, lock, plan, report, run, submit
from abtest.api.failures import diagnose, judge, parsers, proxy, reproduce

__all__ = ["diagnose", "init", "judge", "lock", "parsers", "plan", "proxy", "report", "reproduce", "run", "submit"]
