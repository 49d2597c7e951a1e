"""Pin the loads, with the serial checks around them."""

from collections.abc import Iterator

from abtest.errors import InputError
from abtest.locking.lock import LoadPin
from abtest.spec.experiment import Experiment
from abtest.spec.load import DEFAULT_CHECK, Load

_TRIALS_OF_A_TIMED_SOAK = 1_000_000


def pin_loads(experiment: Experiment) -> dict[str, LoadPin]:
    # A server that is not restarted between loads has to show that one did not damage it for the next.
    shared = experiment.share_server or any(arm.endpoint for arm in experiment.arms.values())
    check = DEFAULT_CHECK if shared and len(experiment.loads) > 1 else 0
    pins = [
        named
        for load in experiment.loads
        for named in _pins(load, experiment, check if load.check is None else load.check)
    ]
    names = [name for name, _ in pins]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f'two loads are called "{name}"\n  Give one a name.')
    return dict(pins)


def _pins(load: Load, experiment: Experiment, check: int) -> Iterator[tuple[str, LoadPin]]:
    if load.seconds and any(arm.launches > 1 for arm in experiment.arms.values()):
        raise InputError("a soak by time cannot be split over launches")
    most = _TRIALS_OF_A_TIMED_SOAK if load.seconds else load.soak if isinstance(load.soak, int) else experiment.trials
    serial = LoadPin(concurrency=1, trials=check, independent_after=1, checks=load.label)
    if check:
        yield f"{load.label}.before", serial
    yield (
        load.label,
        LoadPin(
            concurrency=load.in_flight,
            trials=load.trials or most,
            independent_after=load.independent_after or load.in_flight,
            shape="burst" if load.burst else "poisson" if load.rate else "fixed",
            rate=load.rate,
            soak=load.soak is not None,
            seconds=load.seconds,
            cache=load.cache,
            background_tokens=load.background.prompt_tokens if load.background else 0,
            background_concurrency=load.background.concurrency if load.background else 0,
            cancel=load.cancel,
        ),
    )
    if check:
        yield f"{load.label}.after", serial
