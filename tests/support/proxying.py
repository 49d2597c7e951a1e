"""The proxy as a user runs it."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path


@contextlib.contextmanager
def proxying(upstream, *options):
    """Gives the proxy's URL. Its recording is recording.jsonl."""
    command = [sys.executable, "-m", "abtest", "proxy", "--upstream", upstream, "--port", "0", *options]
    with Path("proxy.log").open("w") as log, subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+/v1", process.stderr.readline())[0]
        finally:
            process.terminate()  # not SIGINT, which the children of a background job ignore
            try:
                log.write(process.communicate(timeout=30)[1])
            finally:
                process.kill()
    assert process.returncode == 0
