"""Find nodes for a server, get them ready, and only then hold their GPUs."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any

from ray.util.placement_group import (
    PlacementGroup,
    placement_group,
    placement_group_table,
    remove_placement_group,
)

from abtest.cluster.nodes import Need, Node, inventory, live_nodes
from abtest.cluster.site import NodeLostError
from abtest.errors import AbtestError
from abtest.progress import Progress

_POLL_SECONDS = 0.25
_GRANT_SECONDS = 5
_REMINDER_SECONDS = 60
_LOST_NODES = 10

Prepare = Callable[[Node], Awaitable[Any]]


class Placement:
    def __init__(self, queue_timeout: float, progress: Progress) -> None:
        self._queue_timeout, self._progress = queue_timeout, progress
        self._line = asyncio.Lock()
        # Ray does not know of these while the node is being prepared.
        self._claims: list[tuple[str, Need]] = []
        self._gpu_type: str | None = None

    @contextlib.asynccontextmanager
    async def hold(self, arm: str, need: Need, prepare: Prepare) -> AsyncIterator[tuple[PlacementGroup, list[Node]]]:
        """`prepare` may be called again for a node, and for one that is then not used."""
        lost = 0
        while True:
            async with self._line:
                nodes = await self._wait_for_room(arm, need, prepare)
            with self._claiming(nodes, need):
                try:
                    await asyncio.gather(*map(prepare, nodes))
                except NodeLostError:
                    if (lost := lost + 1) == _LOST_NODES:
                        raise
                    continue
                with _group(need, [{"ray.io/node-id": node.id} for node in nodes]) as group:
                    if await _granted(group, _GRANT_SECONDS):
                        yield group, nodes
                        return

    async def _wait_for_room(self, arm: str, need: Need, prepare: Prepare) -> list[Node]:
        deadline, reminded = time.monotonic() + self._queue_timeout, 0.0
        with contextlib.ExitStack() as waiting:
            demand: PlacementGroup | None = None
            while True:
                nodes = live_nodes()
                suitable = self._suitable(need, nodes)
                roomy = [node for node in suitable if need.fits(node.free) and need.fits(self._unclaimed(node))]
                if chosen := need.first_alike(roomy):
                    self._gpu_type = self._gpu_type or (chosen[0].gpu_type if need.gpus_per_node else None)
                    return chosen
                for node in need.first_alike(suitable):
                    prepare(node)  # starts now, so that the GPUs need not wait for it
                behind_our_own = any(node.id == claimed for node in suitable for claimed, _ in self._claims)
                if behind_our_own:
                    deadline = time.monotonic() + self._queue_timeout
                elif time.monotonic() > deadline:
                    raise AbtestError(
                        f'arm "{arm}" waited {self._queue_timeout:g} s for {need}; the cluster has {inventory(nodes)}\n'
                        "  Run the same command to go on. queue_timeout sets the wait."
                    )
                if time.monotonic() - reminded > _REMINDER_SECONDS:
                    reminded = time.monotonic()
                    why = "behind another arm" if behind_our_own else f"for up to {deadline - reminded:.0f} s more"
                    self._progress.say(f"{arm}: waiting for {need}, {why}")
                # A pending group is what an autoscaler reacts to. Once granted it is let go: the node is not ready.
                demand = demand or waiting.enter_context(_group(need, [need.labels] * need.nodes))
                if await _granted(demand, _POLL_SECONDS):
                    waiting.close()
                    demand = None
                    await asyncio.sleep(4 * _POLL_SECONDS)

    def _suitable(self, need: Need, nodes: list[Node]) -> list[Node]:
        """The least claimed first. Arms that name no GPU type keep to one, as two would be a confound."""
        suitable = [node for node in nodes if need.suits(node)]
        if need.gpus_per_node and not need.gpu_type:
            alike = [node for node in suitable if node.gpu_type == self._gpu_type]
            suitable = alike if self._gpu_type and len(alike) >= need.nodes else suitable
        claims = Counter(node for node, _ in self._claims)
        # CPU servers stay off GPU nodes where they can.
        return sorted(suitable, key=lambda node: (claims[node.id], node.total.get("GPU", 0), node.id))

    def _unclaimed(self, node: Node) -> dict[str, float]:
        claimed = [need.bundle for id, need in self._claims if id == node.id]
        return {name: total - sum(bundle.get(name, 0) for bundle in claimed) for name, total in node.total.items()}

    @contextlib.contextmanager
    def _claiming(self, nodes: list[Node], need: Need) -> Iterator[None]:
        self._claims += [(node.id, need) for node in nodes]
        try:
            yield
        finally:
            for node in nodes:
                self._claims.remove((node.id, need))


@contextlib.contextmanager
def _group(need: Need, labels: list[dict[str, str]]) -> Iterator[PlacementGroup]:
    group = placement_group(
        [need.bundle] * need.nodes, "STRICT_SPREAD", bundle_label_selector=labels if any(labels) else None
    )
    try:
        yield group
    finally:
        remove_placement_group(group)


async def _granted(group: PlacementGroup, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while placement_group_table(group)["state"] != "CREATED":
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.05)
    return True
