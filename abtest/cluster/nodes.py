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
    group: str | None


def live_nodes() -> list[Node]:
    free = state.available_resources_per_node()
    return [
        Node(
            node["NodeID"],
            node["NodeManagerAddress"],
            node["Resources"],
            free.get(node["NodeID"], {}),
            node["Labels"].get(_ACCELERATOR_LABEL) or _gpu_type(node["Resources"]),
            node["Labels"].get("ray.io/node-group"),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]


def may_grow(nodes: list[Node]) -> bool:
    """Ray does not tell what an autoscaler can add, or that there is one. But KubeRay and `ray up` name node groups."""
    return any(node.group for node in nodes)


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
    def of(cls, arm: ArmPin, gpu_by_default: bool) -> "Need":
        runtime = arm.runtime
        gpus = int(gpu_by_default) if runtime.gpus is None else runtime.gpus
        if gpus:
            return cls({"GPU": gpus // runtime.nodes}, runtime.nodes, runtime.gpu_type)
        memory = _ENGINE_BYTES + _MEMORY_PER_WEIGHT_BYTE * arm.artifact.weight_bytes
        return cls({"CPU": _CPU_SHARE, "memory": int(memory)}, runtime.nodes, None)

    @property
    def gpus_per_node(self) -> int:
        return int(self.bundle.get("GPU", 0))

    @property
    def labels(self) -> dict[str, str]:
        return {_ACCELERATOR_LABEL: f"in({self.gpu_type},{self.gpu_type.upper()})"} if self.gpu_type else {}

    def fits(self, resources: Resources) -> bool:
        return all(resources.get(name, 0) >= amount for name, amount in self.bundle.items())

    def suits(self, node: Node) -> bool:
        return self.fits(node.total) and (self.gpu_type or "").upper() in ("", (node.gpu_type or "").upper())

    def is_met_by(self, nodes: list[Node]) -> bool:
        """Once they are free."""
        return bool(self.first_alike(list(filter(self.suits, nodes))))

    def first_alike(self, nodes: list[Node]) -> list[Node]:
        """Enough of them with one GPU type, or none."""
        kinds = ([node for node in nodes if node.gpu_type == kind] for kind in dict.fromkeys(n.gpu_type for n in nodes))
        return next((alike[: self.nodes] for alike in kinds if len(alike) >= self.nodes), [])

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
