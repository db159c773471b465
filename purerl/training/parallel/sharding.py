"""Running the loop's functions, which are written for one shard, on all the shards of a run.

Parameters, optimiser state, normalisers, the clock and the key are the same in every shard. The
rest is each shard's own, and seen from outside has a leading shard axis if there are several.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from purerl.core import checks
from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.envs.contract import CheckedEnv
from purerl.ops.metrics import Tally
from purerl.ops.shards import SHARDS
from purerl.training.loop import RunState, empty_tally, init_run, iterate_until
from purerl.training.parallel.devices import LANES, mesh_for_one_run
from purerl.training.programs import program

T = TypeVar("T")


def on_shards(function: Callable[..., T], env: CheckedEnv, cfg: Config, *args: Any) -> T:
    """`function(env, cfg, *args)`, for one run."""
    if cfg.num_devices == 1:
        return function(env, cfg, *args)
    mesh = mesh_for_one_run(cfg)
    if not checks.is_traced(args):  # They may come from a run on other devices.
        args = jax.tree.map(_moved, args, _shardings(mesh, args, P()))
    return _on_shards(function, mesh, env, cfg, *args)


def on_lanes_and_shards(function: Callable[..., T], mesh: Mesh) -> Callable[..., T]:
    """For arguments and results with a leading lane axis, which the mesh's rows divide."""
    return _mapped(function, mesh, P(LANES))


def lane_shardings(mesh: Mesh, tree: Any) -> Any:
    return _shardings(mesh, tree, P(LANES))


def with_shard_axis(shapes: T, shards: int) -> T:
    """From the shapes in one shard to those seen from outside."""

    def widen(x: Any) -> jax.ShapeDtypeStruct:
        return x.update(shape=(shards, *x.shape))

    return shapes if shards == 1 else _map_parts(widen, lambda x: x, shapes)


def check_shards_agree(env: CheckedEnv, cfg: Config) -> None:
    """Refuses an algorithm that would leave each shard with parameters of its own.

    Nothing is run: `vmap` stands in for the devices, and knows what depends on a lane's data.
    """

    @custom_vmap
    def inspect(state: TrainState) -> TrainState:
        return state

    @inspect.def_vmap
    def refuse_differences(size: int, batched: list[Any], state: TrainState) -> Any:
        for path, differs in jax.tree.leaves_with_path(batched[0].replace(extras={})):
            if differs:
                raise ValueError(
                    f"num_devices is {size}, and {type(cfg).__name__} would give each shard "
                    f"another state{jax.tree_util.keystr(path)}; in its update, pass gradients "
                    "and statistics through purerl.mean_over_shards."
                )
        return state, batched[0]

    def train() -> None:
        run = init_run(env, cfg, jax.random.key(0), None)
        inspect(iterate_until(env, cfg, run, empty_tally(env, cfg, run), jnp.int32(1))[0].state)

    jax.eval_shape(jax.vmap(train, axis_name=SHARDS, axis_size=cfg.num_devices))


@program(static_argnums=(0, 1, 2))
def _on_shards(
    function: Callable[..., T], mesh: Mesh, env: CheckedEnv, cfg: Config, *args: Any
) -> T:
    return _mapped(partial(function, env, cfg), mesh, P())(*args)


def _mapped(function: Callable[..., T], mesh: Mesh, lanes: P) -> Callable[..., T]:
    def in_shard(own: Any, same: Any) -> Any:
        # Outside the vmap, within which XLA would copy the replay to drop the axis.
        axes = () if mesh.shape[SHARDS] == 1 else (len(lanes),)
        arguments = _joined(jax.tree.map(partial(jnp.squeeze, axis=axes), own), same)
        own, same = _split((jax.vmap(function) if lanes else function)(*arguments))
        return jax.tree.map(partial(jnp.expand_dims, axis=axes), own), same

    specs = _specs(mesh, lanes)
    # Unchecked, since the check refuses most loops in environments. Gradients then stay local.
    mapped = jax.shard_map(in_shard, mesh=mesh, in_specs=specs, out_specs=specs, check_vma=False)
    return lambda *args: _joined(*mapped(*_split(args)))


def _specs(mesh: Mesh, lanes: P) -> tuple[P, P]:
    """Of what is each shard's own, and of what is the same in all."""
    return lanes if mesh.shape[SHARDS] == 1 else P(*lanes, SHARDS), lanes


def _shardings(mesh: Mesh, tree: Any, lanes: P) -> Any:
    own, same = (NamedSharding(mesh, spec) for spec in _specs(mesh, lanes))
    return _map_parts(lambda _: own, lambda _: same, tree)


def _moved(x: Any, sharding: NamedSharding) -> Any:
    return jax.device_put(x, sharding) if getattr(x, "committed", False) else x


def _split(tree: Any) -> tuple[Any, Any]:
    """Two trees, each with None for the other's leaves."""
    keep, drop = (lambda x: x), (lambda _: None)
    return _map_parts(keep, drop, tree), _map_parts(drop, keep, tree)


def _joined(own: Any, same: Any) -> Any:
    return jax.tree.map(lambda x, y: y if x is None else x, own, same, is_leaf=lambda x: x is None)


def _map_parts(of_own: Callable[[Any], Any], of_same: Callable[[Any], Any], tree: Any) -> Any:
    def visit(node: Any) -> Any:
        if isinstance(node, Tally):
            return jax.tree.map(of_own, node)
        if isinstance(node, TrainState):
            same = jax.tree.map(of_same, node.replace(extras={}))
            return same.replace(extras=jax.tree.map(of_own, node.extras))
        if isinstance(node, RunState):
            own = jax.tree.map(of_own, node.replace(state=None, key=None))
            return own.replace(state=visit(node.state), key=of_same(node.key))
        return of_same(node)

    return jax.tree.map(visit, tree, is_leaf=lambda x: isinstance(x, Tally | TrainState | RunState))
