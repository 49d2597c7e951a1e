"""Join a Ray cluster, or start a private one that contacts nothing outside the machine."""

import logging
import os
import secrets
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from abtest.environments.cache import cache_folder
from abtest.errors import AbtestError, InputError
from abtest.files import write_atomically

PACKAGE = Path(__file__).parents[1]
# They go to the nodes together, or a mirror's token would be shown to the public Hub.
HUB_VARIABLES = ("HF_TOKEN", "HF_ENDPOINT")

# Trials travel in small batches, so the object store can be small.
_OBJECT_STORE_BYTES = 256 * 2**20


def silent_environment() -> dict[str, str]:
    """For every process of a Ray cluster that lives on one machine."""
    # Ray asks cloud metadata addresses where it runs, usage stats or not, unless this file is in its home.
    home = cache_folder("ray-home")
    home.chmod(0o700)
    with FileLock(home / "setup.lock"):
        for name, content in (("ray_bootstrap_config.yaml", "{}"), (".ray/auth_token", secrets.token_hex(32))):
            if not (home / name).exists():
                write_atomically(home / name, content.encode())
    (home / ".ray").chmod(0o700)
    (home / ".ray/auth_token").chmod(0o600)
    return {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        # By default Ray's workers give way to every other process, and the collector would then drop its load.
        "RAY_worker_niceness": "0",
        # Despite its name, this keeps a node on loopback on Linux too.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextmanager
def connected(address: str | None) -> Iterator[dict[str, str]]:
    """Gives the variables that our code needs on the nodes. A program that has called ray.init keeps its cluster."""
    if sys.platform != "linux":
        raise InputError("engines run only on Linux\n  Use an endpoint, or `abtest submit`.")
    import ray
    from ray._private import ray_constants

    variables = {name: os.environ[name] for name in HUB_VARIABLES if name in os.environ}
    if address is None and ray.is_initialized():
        yield variables
        return
    # Under `uv run`, Ray would upload the working directory and build a second environment from it.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    on_terminate = signal.getsignal(signal.SIGTERM)
    with ExitStack() as agents, ExitStack() as stack:
        stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
        stack.callback(ray.shutdown)
        if address is None:
            variables["HOME"] = str(Path.home())  # where the caches are
            ray_constants.ENABLE_RAY_CLUSTER = False  # already read from the environment, on import
            _start_embedded()
            agents.enter_context(_ending_the_agents())
        else:
            _join(address)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray's own handler prints a crash report
        yield variables


def _start_embedded() -> None:
    import ray

    # `timeout`, Slurm and systemd send SIGTERM to every process. Ray's inherit this mask, and so stay for the clean-up.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        with environment(silent_environment()):
            ray.init(
                address="local",
                include_dashboard=False,
                object_store_memory=_OBJECT_STORE_BYTES,
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
        node: Any = ray._private.worker.global_worker.node
        for (started,) in node.all_processes.values():
            started.process.terminate = started.process.kill  # or ray.shutdown would wait a second for each
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def _ending_the_agents() -> Iterator[None]:
    """On the way out, or if this process is killed. Ray's two agents would outlive its other processes by a minute."""
    agents = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "raylet" in psutil.Process(child.ppid()).name() and "agent" in " ".join(child.cmdline()[:3]).lower():
                agents.append(str(child.pid))
    command = ["sh", "-c", 'trap "" TERM; read _; kill -9 "$@"', "sh", *agents]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True):
        yield


def check_address(address: str | None) -> None:
    if "://" in (address or ""):
        raise InputError(
            "--address takes HOST:PORT or auto, on a node of the cluster\n"
            "  From any other machine, use `abtest submit --address http://HOST:8265`."
        )


def _join(address: str) -> None:
    import ray

    check_address(address)
    in_a_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ  # which has shipped abtest already
    try:
        ray.init(
            address=address,
            runtime_env=None if in_a_job else {"py_modules": [str(PACKAGE)], "excludes": ["__pycache__"]},
            logging_level=logging.ERROR,
            log_to_driver=False,
        )
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        reason = str(error).partition("\n")[0]
        raise AbtestError(f"cannot join the Ray cluster at {address}: {reason}") from None
