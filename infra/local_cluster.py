"""A Ray head, worker nodes and an MLflow server on this machine, all on loopback.

Run: make cluster
"""

import argparse
import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil

from abtest.cluster.connect import environment, silent_environment
from abtest.collect.launch import free_port
from abtest.environments.cache import cache_folder
from abtest.environments.process import GuardedProcess
from abtest.reporting.tracking.store import QUIET


def guarded(command, variables=None):
    return GuardedProcess(command, os.environ | (variables or {}), Path(tempfile.mkdtemp(prefix="abtest-")))


def wait_until_up(process, is_up):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline and not process.exit():
        with contextlib.suppress(OSError):
            if is_up():
                return process
        time.sleep(0.2)
    raise RuntimeError(f"the server did not start:\n{process.stop()}")


def postgres_programs():
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


@contextlib.contextmanager
def postgres():
    """A throwaway database. It listens only on a socket in its own folder."""
    programs = postgres_programs()
    with tempfile.TemporaryDirectory(prefix="abtest-postgres-") as folder:
        user = []
        if os.geteuid() == 0:  # which PostgreSQL refuses to run as
            shutil.chown(folder, "nobody")
            user = ["setpriv", "--reuid=nobody", "--regid=65534", "--clear-groups"]
        data = f"{folder}/data"
        subprocess.run(
            [*user, programs / "initdb", "-U", "mlflow", "-N", data], check=True, capture_output=True, cwd="/"
        )
        server = guarded([*user, "env", "-C", "/", str(programs / "postgres"), "-D", data, "-k", folder, "-h", ""])
        wait_until_up(server, lambda: subprocess.call([programs / "pg_isready", "-qh", folder, "-U", "mlflow"]) == 0)
        try:
            yield f"postgresql+psycopg2://mlflow@/postgres?host={folder}"
        finally:
            server.stop()


class Mlflow:
    def __init__(self, store, artifacts):
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        self._command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
        self._command += ["--workers", "1", "--backend-store-uri", store, "--artifacts-destination", str(artifacts)]
        self.process = None

    def start(self):
        self.process = guarded(self._command, QUIET)
        wait_until_up(self.process, lambda: urllib.request.urlopen(f"{self.url}/health", timeout=5).status == 200)

    def stop(self):
        if self.process:
            self.process.stop()
            self.process = None


class Nodes:
    """GPUs are only declared, so placement can be tried on a machine that has none."""

    def __init__(self, autoscaled_groups=None):
        """With `autoscaled_groups`, as in a file for `ray up`, Ray's autoscaler starts workers as they are needed."""
        from ray._private import ray_constants
        from ray.cluster_utils import Cluster

        silent = silent_environment()
        self.client_variables = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": f"{silent['HOME']}/.ray/auth_token"}
        # For a driver that joins with `run --address`.
        self.client_variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        self._variables = silent | self.client_variables
        self._variables |= {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            # The nodes get a home of their own, but share this user's caches.
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
            "ABTEST_CACHE": str(cache_folder("").resolve()),
            # A job joins the cluster that was last started with this folder, which has to be its own.
            "RAY_TMPDIR": tempfile.mkdtemp(prefix="ray-"),
            # Even with usage stats off, a head posts that they are off.
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        }
        ray_constants.ENABLE_RAY_CLUSTER = False
        self.dashboard = f"http://127.0.0.1:{(port := free_port())}"
        head = {"num_cpus": 0, "include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": port}
        head |= {"dashboard_agent_listen_port": free_port(), "node_ip_address": "127.0.0.1"}
        with environment(self._variables | (_autoscale(head, autoscaled_groups) if autoscaled_groups else {})):
            self.cluster = Cluster(initialize_head=True, head_node_args=head)
        self.address = self.cluster.address

    def add(self, gpus, gpu_type="H100"):
        with environment(self._variables):
            return self.cluster.add_node(
                num_cpus=2,
                num_gpus=gpus,
                node_ip_address="127.0.0.1",
                labels={"ray.io/accelerator-type": gpu_type} if gpus else {},
            )


def _autoscale(head, groups):
    """Adds to the head's settings, and returns its variables. Ray's own AutoscalingCluster would run `ray stop`."""
    from ray.autoscaler._private.fake_multi_node import node_provider as fake

    port, path = free_port(), cache_folder("local-cluster") / "autoscaler.json"
    # As an external one, because the wheel lacks the defaults of its own type.
    provider = {"type": "external", "module": f"{fake.__name__}.FakeMultiNodeProvider"}
    provider |= {"gcs_address": f"127.0.0.1:{port}", "head_node_id": fake.FAKE_HEAD_NODE_ID}
    provider |= dict.fromkeys(["disable_node_updaters", "disable_launch_config_check", "launch_multiple"], True)
    groups = groups | {fake.FAKE_HEAD_NODE_TYPE: {"resources": {}, "max_workers": 0}}
    config = {
        "cluster_name": "local",
        "provider": provider,
        "head_node_type": fake.FAKE_HEAD_NODE_TYPE,
        "max_workers": 8,
    }
    config["available_node_types"] = {name: group | {"node_config": {}} for name, group in groups.items()}
    unused = ("setup_commands", "head_setup_commands", "worker_setup_commands", "cluster_synced_files")
    config |= {name: [] for name in unused} | {"file_mounts": {}, "auth": {}}
    path.write_text(json.dumps(config))
    head |= {"gcs_server_port": port, "autoscaling_config": str(path)}
    return {
        **dict.fromkeys(["RAY_FAKE_CLUSTER", "RAY_enable_autoscaler_v2", "AUTOSCALER_UPDATE_INTERVAL_S"], "1"),
        **dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], fake.FAKE_HEAD_NODE_ID),
        "RAY_NODE_TYPE_NAME": fake.FAKE_HEAD_NODE_TYPE,  # as KubeRay and `ray up` set it
    }


@contextlib.contextmanager
def local_cluster(folder, gpus_per_worker, on_postgres):
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(postgres()) if on_postgres else f"sqlite:///{folder}/mlflow.db"
        mlflow = Mlflow(store, folder / "artifacts")
        stack.callback(mlflow.stop)
        mlflow.start()
        nodes = Nodes()
        stack.callback(nodes.cluster.shutdown)
        for gpus in gpus_per_worker:
            nodes.add(gpus)
        yield nodes, mlflow


def stop_jobs():
    """So that they publish what they have while MLflow is there. Not through Ray's API, which Ctrl-C has ended."""
    drivers = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.cmdline()[1:] == ["-m", "abtest.cli.job"]:
                process.terminate()
                drivers.append(process)
    psutil.wait_procs(drivers, timeout=60)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, nargs="+", default=[2, 2], help="declared GPUs, for each worker node")
    parser.add_argument("--postgres", action="store_true", help="keep MLflow's data in a throwaway PostgreSQL")
    options = parser.parse_args()
    if options.postgres and not postgres_programs():
        parser.error("PostgreSQL's initdb is not installed")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt),
        local_cluster(cache_folder("local-cluster"), options.gpus, options.postgres) as (nodes, mlflow),
    ):
        variables = nodes.client_variables | {"MLFLOW_TRACKING_URI": mlflow.url}
        print("The cluster is up until Ctrl-C. In another terminal:\n")
        print("export", *(f"{name}={shlex.quote(value)}" for name, value in variables.items()))
        print(f"abtest submit experiments/quickstart.yaml --address {nodes.dashboard}", flush=True)
        try:
            while True:
                signal.pause()
        finally:
            stop_jobs()


if __name__ == "__main__":
    main()
