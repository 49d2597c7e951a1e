"""The connection to MLflow."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from abtest.errors import AbtestError
from abtest.secrets import scrub, without_credentials

if TYPE_CHECKING:
    from mlflow import MlflowClient

DEFAULT_PORT = 5000
QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}
"""For clients and servers: no telemetry, no download of prices, and no pool of job workers."""

_DEFAULTS = QUIET | {
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # The defaults would wait minutes for a server that is down. Publishing can always be done again.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "60",
}


class TrackingError(AbtestError):
    """MLflow could not be reached, or refused."""


@contextmanager
def mlflow_client() -> Iterator["MlflowClient"]:
    """For MLFLOW_TRACKING_URI, or else mlflow.db in the working directory."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    import mlflow

    for logger in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    try:
        yield mlflow.MlflowClient(tracking_uri())
    except AbtestError:
        raise
    except Exception as error:  # each store and artifact backend raises its own kinds
        reason = str(error).partition("\n")[0][:300]
        raise TrackingError(scrub(f"MLflow at {public_uri()}: {reason}")) from error


def has_server() -> bool:
    return tracking_uri().startswith(("http", "databricks"))


def local_store() -> Path | None:
    return Path(uri.removeprefix("sqlite:///")) if (uri := tracking_uri()).startswith("sqlite:///") else None


def public_uri() -> str:
    return without_credentials(tracking_uri())


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{Path('mlflow.db').absolute()}"
