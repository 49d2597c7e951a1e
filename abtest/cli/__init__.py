"""Arguments in, text out."""

import io
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from typer import Typer

from abtest.errors import AbtestError
from abtest.text import printable


def _interrupt(*_: object) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # `timeout` sends two, and the second would cut the clean-up short
    raise KeyboardInterrupt


@contextmanager
def handling_errors() -> Iterator[None]:
    signal.signal(signal.SIGTERM, _interrupt)
    try:
        yield
    except AbtestError as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(printable(f"error: {place}{error.strerror or error}"), file=sys.stderr)
        sys.exit(AbtestError.exit_status)


def application() -> Typer:
    for commands in ("experiments", "results", "diagnosis"):  # in the order in which the help lists them
        import_module(f"abtest.cli.{commands}")
    from abtest.cli.app import app

    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every locale has DSML's bar
    with handling_errors():
        application()(prog_name="abtest")
