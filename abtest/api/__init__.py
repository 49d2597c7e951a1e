"""The steps of each command, in order. Heavy imports wait until a command needs them."""

from abtest.api.diagnosis import diagnose, judge, parsers, proxy, reproduce
from abtest.api.experiments import init, lock, plan, run, schema, submit
from abtest.api.results import compare, export, failures, report, show, trials, ui

__all__ = [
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
