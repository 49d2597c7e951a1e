"""Arguments in, text out."""

import signal
import sys

from abtest.cli.commands import app
from abtest.errors import AbtestError
from abtest.text import printable


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="abtest")
    except AbtestError as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(printable(f"error: {place}{error.strerror or error}"), file=sys.stderr)
        sys.exit(AbtestError.exit_status)
