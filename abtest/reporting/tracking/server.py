"""MLflow's own server, on loopback, in front of a store that has none."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from threading import Event, Thread

import psutil

from abtest.errors import AbtestError, InputError
from abtest.reporting.tracking.store import DEFAULT_PORT, QUIET, tracking_uri
from abtest.secrets import scrub

_START_SECONDS = 180
_STOP_SECONDS = 10
# A proxy that the environment names must not be asked for a loopback address.
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextlib.contextmanager
def serving(port: int | None) -> Iterator[str]:
    """Gives its URL. With no `port` it takes the usual one, or any other if that is in use."""
    port = _free(port)
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    # The store's address may hold a password, which a command line would show to every user.
    variables = QUIET | dict(os.environ) | {"MLFLOW_BACKEND_STORE_URI": tracking_uri()}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        keeper = [sys.executable, "-P", "-m", __name__, *command, "--no-serve-artifacts"]
        # Leaving closes the keeper's input, as the system does if this process is killed.
        with subprocess.Popen(
            keeper, env=variables, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        ) as server:
            url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + _START_SECONDS
            while not _answers(f"{url}/health"):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise AbtestError(scrub(f"MLflow's server did not start: {log.read()[-600:].strip()}"))
                time.sleep(0.1)
            yield url


def _free(port: int | None) -> int:
    try:
        with socket.create_server(("127.0.0.1", DEFAULT_PORT if port is None else port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        if port is None:
            return _free(0)
        raise InputError(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}") from None


def _answers(url: str) -> bool:
    try:
        with _DIRECT.open(url, timeout=5):
            return True
    except OSError:
        return False


def _keep(command: list[str]) -> None:
    """Runs the server until standard input closes."""
    server, released = psutil.Popen(command, stdin=subprocess.DEVNULL), Event()

    def wait() -> None:
        os.read(0, 1)
        released.set()

    Thread(target=wait, daemon=True).start()
    while server.poll() is None and not released.wait(0.2):
        pass
    processes = [server]
    with contextlib.suppress(psutil.Error):
        processes += server.children(recursive=True)
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with contextlib.suppress(psutil.Error):
                end(process)
        _, processes = psutil.wait_procs(processes, _STOP_SECONDS)


if __name__ == "__main__":
    _keep(sys.argv[1:])
