"""The command line and environment of one server process."""

from collections.abc import Mapping

from abtest.runtimes.engine import Engine, Seat, Settings
from abtest.secrets import is_secret

# Servers load from verified folders, so they need no network and no token.
_SILENT = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "PYTHONUNBUFFERED": "1",
}
_ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
_WHERE_KERNELS_ARE_KEPT = ("_CACHE_DIR", "_CACHE_ROOT")
_NOT_INHERITED = (
    "RAY_",
    "PYTHONPATH",
    "PYTHONHOME",
    "PYTHONDONTWRITEBYTECODE",
    "VIRTUAL_ENV",
    "OMP_NUM_THREADS",
)


def server_command(engine: Engine, seat: Seat, capture: str, chosen: Settings) -> tuple[list[str], dict[str, str]]:
    """The interpreter's arguments, and the variables that abtest or the experiment sets."""
    settings = (
        Settings({}, _SILENT | ({} if seat.leader else _ON_LOOPBACK))
        | engine.defaults(seat, capture, chosen.flags)
        | chosen
    )
    settings |= engine.owned(seat, chosen.env)
    if not seat.gpus:
        settings |= Settings({}, {"CUDA_VISIBLE_DEVICES": ""})
    return engine.program(seat) + engine.arguments(settings.flags), settings.env


def inherited(engine: Engine, environment: Mapping[str, str]) -> dict[str, str]:
    dropped = (*engine.env_prefixes, *_NOT_INHERITED)
    return {
        name: value
        for name, value in environment.items()
        if name.endswith(_WHERE_KERNELS_ARE_KEPT) or not (name.startswith(dropped) or is_secret(name, value))
    }
