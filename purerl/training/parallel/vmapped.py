"""Several runs as one vmapped program, which is what fills an accelerator.

The lanes are spread over the rows of devices. Where they do not fit together they form groups,
which take turns on the devices and wait in the host's memory. The last lane is repeated until all
groups are of one size that the rows divide.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from purerl.core import machine
from purerl.core.agent import Metrics, TrainState
from purerl.core.config import Config
from purerl.envs.contract import CheckedEnv
from purerl.fast.compiling import gpu_options
from purerl.fast.packing import size_in_bytes
from purerl.training.loop import Paused, advance_until, start_run, start_seed
from purerl.training.parallel.devices import LANES, mesh_for_lanes
from purerl.training.parallel.processes import Processes, whole_array
from purerl.training.parallel.sharding import lane_shardings, on_lanes_and_shards, with_shard_axis
from purerl.training.parallel.stacking import map_arrays, stack, take_lanes, with_seed_axis
from purerl.training.programs import program


class Vmapped:
    """`seconds_moving` is what the last `advance` spent on taking turns."""

    def __init__(self, env: CheckedEnv | None, cfgs: list[Config]) -> None:
        self._env, self._cfgs = env, cfgs
        self.seconds_moving = 0.0

    def start(self, seeds: np.ndarray, warm: list[TrainState | None]) -> None:
        self._runs = []
        for lanes in self._compile_for_groups():
            starts = self._sent((seeds[lanes], stack([warm[lane] for lane in lanes])))
            runs = _start_all(self._env, self._mesh, *self._configs(lanes), *starts)
            self._runs.append(self._waiting(runs))
            del runs  # Before the next group arrives.

    def restore(self, paused: Paused) -> None:
        self._runs = []
        for lanes in self._compile_for_groups():
            runs = take_lanes(paused, lanes)
            self._runs.append(runs if len(self._groups) > 1 else self._sent(runs))

    def compile(self) -> None:
        pass  # The groups depend on the program's memory, so it is compiled before them.

    def advance(self, start: int, stop: int) -> Metrics:
        by_group, self.seconds_moving = [], 0.0
        for index, lanes in enumerate(self._groups):
            runs = self._sent(self._runs[index]) if len(self._groups) > 1 else self._runs[index]
            runs, logs = self._advance(*self._configs(lanes), runs, np.int32(stop))
            by_group.append(jax.tree.map(whole_array, logs))
            began = time.perf_counter()
            self._runs[index] = self._waiting(runs)
            self.seconds_moving += 2 * (time.perf_counter() - began)
            del runs  # Before the next group arrives.
        return jax.tree.map(self._without_repeats, *by_group).on_host()

    def copy(self, select: Callable[[Paused], Any]) -> Any:
        parts = [select(runs) for runs in self._runs]
        if self._is_in_one_place() and machine.is_small_on_device(size_in_bytes(parts)):
            return jax.device_put(parts[0], self._mesh.devices.item(), may_alias=False)
        return self._joined(parts)

    def finish(self) -> Paused:
        if self._is_in_one_place() and not machine.is_small_on_device(size_in_bytes(self._runs)):
            return self._runs[0]
        return self._joined(self._runs)

    def close(self) -> None:
        pass

    def _is_in_one_place(self) -> bool:
        return self._mesh.size == len(self._groups) == 1

    def _compile_for_groups(self) -> np.ndarray:
        """As few groups as fit, as `[group, lane]`."""
        cfg, count = self._cfgs[0], len(self._cfgs)
        self._mesh = mesh_for_lanes(cfg, count)
        rows = self._mesh.shape[LANES]
        shard = start_run.eval_shape(self._env, cfg, jax.eval_shape(jax.random.key, 0), None)
        processes = Processes.of(cfg)
        room = processes.from_leader(machine.usable_device_memory)
        most = max(room // size_in_bytes(shard), 1)
        options = gpu_options(list(self._mesh.devices.flat), short_iterations=cfg.num_steps == 1)
        while True:
            groups = -(-count // (rows * most))
            each = -(-count // (rows * groups))
            lanes = np.arange(groups * rows * each).reshape(groups, -1)
            self._groups = np.minimum(lanes, count - 1)
            runs = with_seed_axis(with_shard_axis(shard, cfg.num_devices), rows * each)
            shardings = lane_shardings(self._mesh, runs)
            runs = jax.tree.map(lambda x, where: x.update(sharding=where), runs, shardings)
            arguments = *self._configs(self._groups[0]), runs, np.int32(0)
            self._advance = _advance_all.lower(self._env, self._mesh, *arguments).compile(options)
            working = processes.from_leader(partial(machine.working_bytes, self._advance))
            needed = each * size_in_bytes(shard) + working
            if needed <= room or each == 1:
                return self._groups
            most = max(each * room // needed, 1)

    def _configs(self, lanes: np.ndarray) -> tuple[Config | None, Config | None]:
        """The one config of all lanes, or else theirs with a lane axis."""
        if all(cfg is self._cfgs[0] for cfg in self._cfgs):
            return self._cfgs[0], None
        return None, self._sent(
            jax.tree.map(lambda *leaves: np.stack(leaves), *(self._cfgs[lane] for lane in lanes))
        )

    def _sent(self, tree: Any) -> Any:
        def send(x: Any, sharding: Any) -> jax.Array:
            whole = np.asarray(x)
            return jax.make_array_from_callback(x.shape, sharding, lambda part: whole[part].copy())

        return map_arrays(send, tree, lane_shardings(self._mesh, tree))

    def _waiting(self, runs: Paused) -> Paused:
        return map_arrays(whole_array, runs) if len(self._groups) > 1 else runs

    def _joined(self, groups: list[Any]) -> Any:
        """It empties the list and goes leaf by leaf, so that the whole is never held twice."""
        structure, size = jax.tree.structure(groups[0]), size_in_bytes(groups)
        parts, leaves = [jax.tree.leaves(group) for group in groups], []
        groups.clear()
        while parts[0]:
            whole = map_arrays(self._without_repeats, *(part.pop(0) for part in parts))
            leaves.append(machine.kept_where_it_fits(whole, size))
        return jax.tree.unflatten(structure, leaves)

    def _without_repeats(self, *groups: Any) -> np.ndarray:
        return np.concatenate([whole_array(x) for x in groups])[: len(self._cfgs)]


@program(static_argnums=(0, 1))
def _start_all(env: Any, mesh: Mesh, common: Any, cfgs: Any, seeds: Any, warm: Any) -> Paused:
    def start(cfg: Config | None, seed: jax.Array, warm: TrainState | None) -> Paused:
        return start_seed(env, cfg or common, seed, warm)

    return on_lanes_and_shards(start, mesh)(cfgs, seeds, warm)


@program(static_argnums=(0, 1), donate_argnums=4)
def _advance_all(env: Any, mesh: Mesh, common: Any, cfgs: Any, runs: Paused, stop: Any) -> Any:
    def advance(cfg: Config | None, paused: Paused) -> Any:
        return advance_until(env, cfg or common, paused, stop)

    return on_lanes_and_shards(advance, mesh)(cfgs, runs)
