"""What a server needs of a cluster, and what the cluster has."""

from collections.abc import Mapping
from dataclasses import dataclass

import ray
from ray._private import state

from abtest.locking.lock import ArmPin

Resources = Mapping[str, float]

_ACCELERATOR_LABEL = "ray.io/accelerator-type"
# CPU servers share cores: three on two cores finish sooner together than in two waves.
_CPU_SHARE = 0.45
_ENGINE_BYTES = 2.5 * 2**30
_MEMORY_PER_WEIGHT_BYTE = 4


@dataclass(frozen=True)
class Node:
    id: str
    address: str
    total: Resources
    free: Resources
    gpu_type: str | None


def live_nodes() -> list[Node]:
    free = state.available_resources_per_node()
    return [
        Node(
            node["NodeID"],
            node["NodeManagerAddress"],
            node["Resources"],
            free.get(node["NodeID"], {}),
            node["Labels"].get(_ACCELERATOR_LABEL) or _gpu_type(node["Resources"]),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]


def autoscaler_nodes() -> list[tuple[Resources, int]]:
    """Each kind of node that an autoscaler may add, and how many of it."""
    config = state.state.get_cluster_config()
    groups = config.node_group_configs if config else []
    return [(dict(group.resources), 2**31 if group.max_count < 0 else group.max_count) for group in groups]


def _gpu_type(resources: Resources) -> str | None:
    prefix = "accelerator_type:"
    return next((name.removeprefix(prefix) for name in resources if name.startswith(prefix)), None)


@dataclass(frozen=True)
class Need:
    bundle: dict[str, float]
    """On each node."""
    nodes: int
    gpu_type: str | None

    @classmethod
    def of(cls, arm: ArmPin, cluster_has_gpus: bool) -> "Need":
        runtime = arm.runtime
        gpus = int(cluster_has_gpus) if runtime.gpus is None else runtime.gpus
        if gpus:
            return cls({"GPU": gpus // runtime.nodes}, runtime.nodes, runtime.gpu_type)
        memory = _ENGINE_BYTES + _MEMORY_PER_WEIGHT_BYTE * arm.artifact.weight_bytes
        return cls({"CPU": _CPU_SHARE, "memory": int(memory)}, runtime.nodes, None)

    @property
    def gpus_per_node(self) -> int:
        return int(self.bundle.get("GPU", 0))

    @property
    def labels(self) -> dict[str, str]:
        return {_ACCELERATOR_LABEL: self.gpu_type} if self.gpu_type else {}

    def fits(self, resources: Resources) -> bool:
        return all(resources.get(name, 0) >= amount for name, amount in self.bundle.items())

    def suits(self, node: Node) -> bool:
        return self.fits(node.total) and (self.gpu_type or "").upper() in ("", (node.gpu_type or "").upper())

    def can_ever_fit(self, nodes: list[Node], more: list[tuple[Resources, int]]) -> bool:
        # What its config leaves out, an autoscaler learns only once the node runs.
        possible = sum(
            count
            for resources, count in more
            if (self.fits(resources) or not resources)
            and (not self.gpu_type or _gpu_type(resources) in (None, self.gpu_type))
        )
        return max(possible, sum(map(self.suits, nodes))) >= self.nodes

    def __str__(self) -> str:
        where = "one node" if self.nodes == 1 else f"each of {self.nodes} nodes"
        if self.gpus_per_node:
            return f"{self.gpus_per_node}×{self.gpu_type or 'GPU'} on {where}"
        return f"a CPU and {self.bundle['memory'] / 2**30:.1f} GiB of memory on {where}"


def inventory(nodes: list[Node]) -> str:
    return "; ".join(
        f"{node.total['GPU']:g}×{node.gpu_type or 'GPU'}"
        if node.total.get("GPU")
        else f"{node.total.get('CPU', 0):g} CPUs, {node.total.get('memory', 0) / 2**30:.1f} GiB and no GPU"
        for node in nodes[:12]
    )
