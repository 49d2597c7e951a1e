"""Run our code on a node, with Ray's failures turned into ours."""

import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar, cast

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from abtest.cluster.nodes import Node
from abtest.cluster.site import NodeLostError
from abtest.collect.station import Posting, Station
from abtest.errors import AbtestError
from abtest.secrets import scrub

Result = TypeVar("Result")


async def _result(reference: Awaitable[Any]) -> Any:
    try:
        return await reference
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RuntimeEnvSetupError as error:
        reason = str(error).strip().rpartition("\n")[2][:300]
        raise AbtestError(scrub(f"Ray could not bring abtest to a node: {reason}")) from None
    except ray.exceptions.RayError as error:
        raise NodeLostError(f"its actor or node is gone ({type(error).__name__})") from None


def _call(environment: Mapping[str, str], function: Callable[[], Any]) -> Any:
    os.environ.update(environment)
    return function()


async def on_node(node: Node, environment: Mapping[str, str], function: Callable[[], Result]) -> Result:
    """`environment` travels as an argument, because Ray shows a runtime_env in its dashboard and logs."""
    task = ray.remote(_call).options(
        # A sliver of a CPU, if one is free, so that an autoscaler does not take the node for idle.
        num_cpus=min(0.01, node.free.get("CPU", 0)),
        max_retries=0,
        scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False),
    )
    reference = task.remote(environment, function)
    try:
        return cast(Result, await _result(reference))
    except BaseException:
        ray.cancel(reference, force=True)
        raise


class _Actor(Station):
    def __init__(self, environment: Mapping[str, str], posting: Posting) -> None:
        os.environ.update(environment)
        super().__init__(posting)


class RemoteStation:
    """A Station in an actor that holds one bundle of a placement group."""

    def __init__(
        self, environment: Mapping[str, str], posting: Posting, group: PlacementGroup, bundle: int, gpus: int
    ) -> None:
        strategy = PlacementGroupSchedulingStrategy(group, bundle)
        actor: Any = ray.remote(_Actor)
        self._actor = actor.options(num_cpus=0, num_gpus=gpus, scheduling_strategy=strategy).remote(
            environment, posting
        )

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        return lambda *arguments: _result(getattr(self._actor, method).remote(*arguments))
