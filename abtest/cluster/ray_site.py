"""Stations as Ray actors, on nodes that are ready for their arm."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import cast
from uuid import uuid4

from abtest.cluster.nodes import Need, Node, inventory, live_nodes, may_grow
from abtest.cluster.placement import Placement
from abtest.cluster.remote import RemoteStation, on_node
from abtest.cluster.site import Crew, NodeLostError
from abtest.collect.launch import Launch
from abtest.collect.node import Prepared, prepare
from abtest.collect.station import Posting, Station
from abtest.dsml.scan import dialect_of
from abtest.errors import InputError
from abtest.locking.resolve import Resolved
from abtest.progress import Progress
from abtest.runtimes.engine import Settings
from abtest.runtimes.engines import ENGINES

_MOST_CPU_THREADS = 8


class RaySite:
    def __init__(
        self, resolved: Resolved, arms: Sequence[str], variables: Mapping[str, str], progress: Progress
    ) -> None:
        """Refuses at once an arm that this cluster can never hold."""
        self._resolved, self._variables, self._progress = resolved, variables, progress
        self._placement = Placement(resolved.file.experiment.queue_timeout, progress)
        self._preparing: dict[tuple[str, str], asyncio.Task[Prepared]] = {}
        nodes, launched = live_nodes(), {name: resolved.lock.arms[name] for name in arms}
        fit_on_cpus = all(Need.of(arm, False).is_met_by(nodes) for arm in launched.values() if arm.runtime.gpus is None)
        gpu_by_default = any(node.total.get("GPU") for node in nodes) or (may_grow(nodes) and not fit_on_cpus)
        self._needs = {name: Need.of(arm, gpu_by_default) for name, arm in launched.items()}
        self._servers = len(arms)
        for name, need in self._needs.items():
            runtime = launched[name].runtime
            with resolved.file.blame("arms", name, "runtime", "gpus"):
                if not (need.is_met_by(nodes) or may_grow(nodes)):
                    raise InputError(
                        f'arm "{name}" can never fit: it needs {need}\n  The cluster has {inventory(nodes)}.'
                    )
                if not need.gpus_per_node and not runtime.python:
                    ENGINES[runtime.engine].check_on_cpu(runtime.version)

    @asynccontextmanager
    async def crew(self, posting: Posting) -> AsyncIterator[Crew]:
        arm, need = posting.arm, self._needs[posting.arm]
        async with self._placement.hold(arm, need, partial(self._prepare, arm)) as (group, nodes):
            stations = [
                cast(Station, RemoteStation(self._variables, posting, group, rank, need.gpus_per_node))
                for rank in range(need.nodes)
            ]
            leader = (nodes[0].address, await stations[0].spare_port()) if need.nodes > 1 else None
            served_name = f"{arm}-{uuid4().hex[:8]}"  # no other server on the node answers to it
            prepared = [await self._prepare(arm, node) for node in nodes]
            launches = [
                Launch(
                    prepared[rank],
                    self._settings(arm, node, prepared[rank].on_cpu),
                    posting.pin.capture,
                    served_name,
                    0 if prepared[rank].on_cpu else need.gpus_per_node * need.nodes,
                    nodes=need.nodes,
                    rank=rank,
                    address=node.address if leader else "127.0.0.1",
                    leader=leader,
                    dialect=dialect_of(posting.pin.encoding.name),
                )
                for rank, node in enumerate(nodes)
            ]
            try:
                yield Crew(stations, launches)
            finally:
                for node in nodes:  # files are verified again before the next launch
                    self._preparing.pop((arm, node.id), None)

    def _prepare(self, arm: str, node: Node) -> "asyncio.Future[Prepared]":
        task = self._preparing.get((arm, node.id))
        if task is None or (task.done() and isinstance(task.exception(), NodeLostError)):
            lock, pin = self._resolved.lock, self._resolved.lock.arms[arm]
            self._progress.say(f"{arm}: fetching, verifying and installing on {node.address}")
            given_gpus = bool(self._needs[arm].gpus_per_node)
            work = partial(
                prepare, pin.artifact, pin.runtime, lock.environments, self._resolved.file.folder, given_gpus
            )
            task = self._preparing[arm, node.id] = asyncio.create_task(on_node(node, self._variables, work))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())  # may never be awaited
        return task

    def _settings(self, arm: str, node: Node, on_cpu: bool) -> Settings:
        pin, runtime = self._resolved.lock.arms[arm].runtime, self._resolved.file.experiment.arms[arm].runtime
        threads = max(1, min(_MOST_CPU_THREADS, int(node.total.get("CPU", 1)) // self._servers))
        shared = Settings({}, {"OMP_NUM_THREADS": str(threads)} if on_cpu else {})
        # From the experiment, because the lock holds no secret.
        chosen = Settings(runtime.flags, {name: str(value) for name, value in runtime.env.items()})
        return shared | Settings(pin.artifact_flags, pin.artifact_env) | chosen
