"""Submit an experiment through the Ray Jobs API, and follow it."""

import logging
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from abtest.analysis.summary import Summary, Tracking
from abtest.cluster.connect import HUB_VARIABLES, PACKAGE, environment
from abtest.cluster.shipment import KEY_VARIABLE, Shipment
from abtest.errors import AbtestError, InputError
from abtest.progress import SILENT, Progress
from abtest.reporting.tracking.retrieve import published_summary
from abtest.secrets import scrub
from abtest.spec.file import ExperimentFile

_CREDENTIALS = (*HUB_VARIABLES, "MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD")
_POLL_SECONDS = 1
_UNREACHABLE_SECONDS = 300
# `ray job stop` would allow three, which is too few to stop the servers and publish.
_STOP_SECONDS = 300


@contextmanager
def _explained(address: str) -> Iterator[None]:
    from ray.exceptions import AuthenticationError

    try:
        yield
    except AuthenticationError:
        raise InputError(
            f"the Ray cluster at {address} needs its token\n"
            "  Set RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH."
        ) from None
    except (OSError, RuntimeError, ValueError) as error:
        reason = str(error).strip().rpartition("\n")[2][:300]
        raise AbtestError(scrub(f"the Ray cluster at {address}: {reason}")) from None


@dataclass
class Job:
    id: str
    address: str
    mlflow: Tracking
    _client: Any = field(repr=False)

    @property
    def link(self) -> str:
        return f"{self.address}/#/jobs/{self.id}"

    def summary(self) -> Summary | None:
        """As last published."""
        return published_summary(self.mlflow.run_id)

    def wait(self, progress: Progress = SILENT) -> int:
        """Pass on the job's output until it ends, and return its exit status. The job runs on if this does not."""
        shown, reached, is_reachable = 0, time.monotonic(), True
        while True:
            try:
                with _explained(self.address):
                    info = self._client.get_job_info(self.id)
                    *lines, _ = self._client.get_job_logs(self.id).split("\n")
            except AbtestError as error:
                if time.monotonic() - reached > _UNREACHABLE_SECONDS:
                    raise
                if is_reachable:
                    progress.say(f"{error}\n  Trying again for {_UNREACHABLE_SECONDS} s.")
                is_reachable = False
            else:
                for line in lines[shown:]:
                    progress.say(line)
                shown, reached, is_reachable = max(shown, len(lines)), time.monotonic(), True
                if info.status.is_terminal():
                    return _exit_status(info, progress)
            time.sleep(_POLL_SECONDS)


def _exit_status(info: Any, progress: Progress) -> int:
    if info.status == "SUCCEEDED":
        return 0
    if info.driver_exit_code in (1, 2, 3):
        return int(info.driver_exit_code)
    progress.say(f"the job is {info.status.lower()}: {(info.message or '').partition(chr(10))[0]}")
    return AbtestError.exit_status


class JobsApi:
    def __init__(self, address: str) -> None:
        """Reaches the cluster, so that a wrong address or token shows before anything is created."""
        parts = urlsplit(address)
        if parts.scheme not in ("http", "https") or parts.username or parts.query:
            raise InputError("submit --address takes the Ray dashboard's URL, such as http://127.0.0.1:8265")
        from ray.job_submission import JobSubmissionClient

        for logger in ("ray", "ray.dashboard.modules.dashboard_sdk"):
            logging.getLogger(logger).setLevel(logging.ERROR)
        self._address = address.rstrip("/")
        # Ray would let either variable override the address that the user gave.
        with _explained(self._address), environment({"RAY_ADDRESS": "", "RAY_API_SERVER_ADDRESS": ""}):
            self._client = JobSubmissionClient(self._address)
            self._client.list_jobs()

    def submit(self, file: ExperimentFile, tracking: Tracking, tracking_uri: str, gate: bool) -> Job:
        names = [*_CREDENTIALS, *(arm.api_key_env for arm in file.experiment.arms.values() if arm.api_key_env)]
        variables = {name: os.environ[name] for name in names if name in os.environ}
        variables["MLFLOW_TRACKING_URI"] = tracking_uri
        shipment = Shipment(str(file.path.absolute()), file.text, variables, tracking.run_id, gate)
        with tempfile.TemporaryDirectory(prefix="abtest-") as folder, _explained(self._address):
            key = shipment.pack(file, Path(folder))
            id = self._client.submit_job(
                entrypoint="python -m abtest.cli.job",
                runtime_env={
                    "working_dir": folder,
                    "py_modules": [str(PACKAGE)],
                    "excludes": ["__pycache__"],
                    "env_vars": {KEY_VARIABLE: key, "RAY_JOB_STOP_WAIT_TIME_S": str(_STOP_SECONDS)},
                },
                metadata={"experiment": file.experiment.name, "mlflow_run": tracking.run_id},
            )
        return Job(id, self._address, tracking, self._client)
