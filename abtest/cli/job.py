"""The entry point of a submitted job."""

import os
from pathlib import Path

from abtest import api
from abtest.cli import handling_errors
from abtest.cli.display import RECORDS_KEPT, display
from abtest.cli.outcome import conclude
from abtest.environments.cache import cache_folder

# The cluster may be gone soon after the job, so the job waits for MLflow. It holds no GPU meanwhile.
_PUBLISH_SECONDS = 6 * 3600


def main() -> None:
    from abtest.cluster.shipment import KEY_VARIABLE, unpack

    shipment, file = unpack(Path.cwd(), os.environ.pop(KEY_VARIABLE))
    os.environ.update(shipment.environment)
    # Ray removes a job's own folder. From here, a later job on this node resumes with every trial.
    os.chdir(cache_folder("jobs"))
    with display(RECORDS_KEPT) as progress:
        summary = api.run(
            file,
            out=shipment.run,
            address="auto",
            gate=shipment.gate,
            progress=progress,
            wait_for_mlflow=_PUBLISH_SECONDS,
        )
        for sentence in summary.answer:
            progress.say(sentence)
    conclude(summary, shipment.gate, f"submit again with --out {shipment.run}")


if __name__ == "__main__":
    with handling_errors():
        main()
