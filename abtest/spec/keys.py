"""Endpoints' API keys, which the experiment names but never holds."""

import os

from abtest.errors import InputError
from abtest.spec.file import ExperimentFile


def api_keys(file: ExperimentFile) -> dict[str, str]:
    keys = {}
    for name, arm in file.experiment.arms.items():
        if arm.endpoint and arm.api_key_env:
            keys[name] = os.environ.get(arm.api_key_env, "").strip()
            if not (keys[name].isprintable() and keys[name]):
                place = file.at("arms", name, "api_key_env")
                raise InputError(f"{place}: the variable that api_key_env names is not set, or holds no key")
    return keys
