"""The confounds that show only once servers run."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from abtest.environments.hardware import Hardware
from abtest.environments.install import Packages
from abtest.locking.confounds import arm_differences, within
from abtest.locking.differences import Difference, differences
from abtest.locking.lock import Lock

# Engines pick these by the artifact's format, so they are part of the artifact.
ARTIFACT_CHOICES = ("quantization", "moe_kernel")

_HARDWARE = ("hardware", "runtime.gpus", "runtime.gpu_type", "runtime.nodes")
_BUILD = ("runtime.engine", "runtime.version", "runtime.python", "runtime.packages")


class Observed(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a running server and its node say of themselves."""

    hardware: Hardware | None = None
    version: str | None = None
    packages: Packages = {}
    """Only for an interpreter that the lock could not look into."""
    choices: dict[str, str] = {}
    sends_seeds: bool = True
    honours_seeds: bool | None = None


def running_confounds(
    lock: Lock,
    observed: Mapping[str, Sequence[Observed]],
    server_prompts: Mapping[str, Mapping[str, str | None]],
) -> Iterator[tuple[str, str]]:
    """Each arm with a reason why it cannot be compared.

    `server_prompts` holds, by arm and case, the hash of the ids that the server used in place of ours, if it did.
    """
    mixed_hardware = ["hardware"] if "hardware" in lock.vary else []
    for name, servers in observed.items():
        for server in servers[1:]:
            for found in _unexplained(servers[0], server, mixed_hardware):
                yield name, found.describe(f"on one server of {name}", "on another")
    for name in lock.candidates:
        causes = [found.path for found in arm_differences(lock, name)]
        causes += mixed_hardware
        if observed.get(name) and observed.get(lock.baseline):
            for found in _unexplained(observed[lock.baseline][0], observed[name][0], causes):
                yield name, found.describe(f"in {lock.baseline}", f"in {name}")
        if reason := _prompt_confound(lock, name, causes, server_prompts):
            yield name, reason


def _unexplained(one: Observed, other: Observed, causes: Sequence[str]) -> Iterator[Difference]:
    def varies(*roots: str) -> bool:
        return any(within(cause, roots) for cause in causes)

    if varies("endpoint") or one.hardware is None or other.hardware is None:
        return
    if not varies(*_HARDWARE):
        yield from differences(one.hardware, other.hardware, "hardware")
    if not varies(*_BUILD):
        yield from differences(one.version, other.version, "runtime.version")
        yield from differences(one.packages, other.packages, "runtime.packages")
    if not varies("runtime", "hardware", "model", "config"):
        for choice in sorted(one.choices.keys() & other.choices.keys()):
            if not (choice in ARTIFACT_CHOICES and varies("artifact")):
                yield from differences(one.choices[choice], other.choices[choice], f"the engine's {choice}")


def _prompt_confound(
    lock: Lock, name: str, causes: Sequence[str], server_prompts: Mapping[str, Mapping[str, str | None]]
) -> str | None:
    base, arm = lock.arms[lock.baseline], lock.arms[name]
    # Through the chat route, rendering is the server's work, and so part of what a runtime or endpoint is.
    renders = {base.capture, arm.capture} != {"tokens"}
    if base.prompts != arm.prompts or (renders and any(within(c, ["runtime", "endpoint", "capture"]) for c in causes)):
        return None
    ours, theirs = server_prompts.get(lock.baseline, {}), server_prompts.get(name, {})
    for case in ours.keys() & theirs.keys():
        if ours[case] != theirs[case]:
            return f'prompt ids: the servers of {lock.baseline} and {name} used different ones for case "{case}"'
    return None
