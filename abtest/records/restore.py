"""A run's experiment, from its folder alone."""

import json
import os
from pathlib import Path

from abtest.errors import InputError
from abtest.locking.resolve import Resolved, complete, refuse_drift, resolve
from abtest.progress import Progress
from abtest.records import folder
from abtest.records.folder import RunFolder
from abtest.secrets import REDACTED
from abtest.spec.file import ExperimentFile


def restore(run: RunFolder, progress: Progress) -> Resolved:
    """Its secrets were never stored, so a secret variable comes from this process's environment."""
    if origins := [arm.origin for arm in run.lock.arms.values() if arm.origin]:
        runs = ", ".join(dict.fromkeys(origin.run for origin in origins))
        raise InputError(f"{run.path} compares arms of other runs\n  Use one of those. Their ids are {runs}.")
    stored = ExperimentFile(run.path / folder.EXPERIMENT).experiment.model_dump(exclude_unset=True)
    for name, arm in stored["arms"].items():
        runtime = arm.get("runtime", {})
        for flag in (flag for flag, value in runtime.get("flags", {}).items() if REDACTED in json.dumps(value)):
            raise InputError(
                f'arm "{name}" has a secret in its flag {flag}, which is not stored\n'
                f"  Put it back into {folder.EXPERIMENT}, in a copy of the run."
            )
        for variable, value in runtime.get("env", {}).items():
            if REDACTED in value and variable not in os.environ:
                raise InputError(
                    f'arm "{name}" needs the secret {variable}, which is not stored\n  Set it in the environment.'
                )
            runtime["env"][variable] = os.environ[variable] if REDACTED in value else value
    file = ExperimentFile(run.path / folder.EXPERIMENT, json.dumps(stored))
    file.folder = Path(run.manifest.experiment_folder)
    resolved = complete(resolve(file, run.lock, progress, run.cases), run.lock, progress)
    refuse_drift(run.lock, resolved.lock, "the run's lock", "Only the run's own files can reproduce it.")
    return resolved
