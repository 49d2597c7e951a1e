"""Open the sites that some arms need."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

from abtest.cluster.connect import connected
from abtest.cluster.loop import spare_loop
from abtest.cluster.site import EndpointSite, Site
from abtest.locking.resolve import Resolved
from abtest.progress import Progress


@contextmanager
def sites_for(
    resolved: Resolved, arms: Collection[str], address: str | None, progress: Progress
) -> Iterator[dict[str, Site]]:
    """`arms` names each arm once for every server that it needs. Ray starts only if one must be launched."""
    launched = [arm for arm in arms if not resolved.lock.arms[arm].endpoint]
    with ExitStack() as stack:
        sites: dict[str, Site] = dict.fromkeys(arms, EndpointSite(stack.enter_context(spare_loop())))
        if launched:
            progress.say(f"joining Ray at {address}" if address else "starting Ray")
            variables = stack.enter_context(connected(address))
            from abtest.cluster.ray_site import RaySite

            sites |= dict.fromkeys(launched, RaySite(resolved, launched, variables, progress))
        yield sites
