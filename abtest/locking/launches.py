"""Which arms and loads each launch of a server takes."""

from typing import NamedTuple

from abtest.locking.lock import ArmPin, LoadPin, Lock


class Booking(NamedTuple):
    arms: list[str]
    loads: list[str]


def bookings(lock: Lock) -> list[Booking]:
    """Each is made once for every launch and replica of its arms."""
    found: list[Booking] = []
    for name, arm in lock.arms.items():
        for loads in lock.loads_by_server(name):
            shared = (
                other
                for other in found
                if other.loads == loads and all(_may_mix(lock.loads[load]) for load in loads)
                if all(_differ_only_in_requests(lock.arms[host], arm) for host in other.arms)
            )
            if host := next(shared, None):
                host.arms.append(name)
            else:
                found.append(Booking([name], loads))
    return found


def _may_mix(load: LoadPin) -> bool:
    """Arms that share a server send in turn, so they meet the same state. But each would change the other's load."""
    is_plain = load.shape == "fixed" and not (load.soak or load.cancel or load.background_tokens or load.checks)
    return is_plain and load.independent_after == 1


def _differ_only_in_requests(one: ArmPin, other: ArmPin) -> bool:
    """Identical arms are an A/A control, which is there to show how launches differ."""
    servers = [(pin.artifact, pin.runtime, pin.capture == "tokens") for pin in (one, other)]
    requests = [(pin.encoding, pin.sampling, pin.mitigations, pin.capture) for pin in (one, other)]
    single = all(pin.launches == pin.replicas == 1 and not pin.endpoint for pin in (one, other))
    return single and servers[0] == servers[1] and requests[0] != requests[1]
