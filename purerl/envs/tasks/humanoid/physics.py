"""Two ways to hold the actuators' targets for some steps of a MuJoCo model.

Each is `(qpos, qvel, targets) -> (qpos, qvel)`, and keeps nothing between calls. A blow-up
gives NaN, which ends the episode.
"""

import contextlib
import io
import threading
from collections.abc import Callable

import jax
import jax.numpy as jnp
import mujoco
import mujoco.rollout
import numpy as np

from purerl.core.machine import usable_cores

Physics = Callable[[jax.Array, jax.Array, jax.Array], tuple[jax.Array, jax.Array]]


def in_mujoco(model: mujoco.MjModel, substeps: int) -> Physics:
    """The C engine on a thread a core, called back with all of a `vmap`'s rows at once."""
    threads = usable_cores()
    engine, turn = mujoco.rollout.Rollout(nthread=threads if threads != 1 else 0), threading.Lock()
    scratch, size = [mujoco.MjData(model) for _ in range(threads)], model.nq + model.nv

    def on_host(inputs: np.ndarray) -> np.ndarray:
        rows = np.asarray(inputs, float).reshape(-1, inputs.shape[-1])
        outputs = np.full((len(rows), size), np.nan, np.float32)
        if (sound := np.isfinite(rows).all(1)).any():
            # The time comes first. After a blow-up MuJoCo starts afresh, and only that tells.
            states = np.pad(rows[sound, :size], ((0, 0), (1, 0)), constant_values=1)
            targets = np.repeat(rows[sound, None, size:], substeps, 1)
            with turn:  # Seeds on threads share the engine.
                ends = engine.rollout(model, scratch, states, targets)[0][:, -1]
            has_arrived = np.isclose(ends[:, :1], 1 + substeps * model.opt.timestep)
            outputs[sound] = np.where(has_arrived, ends[:, 1:], np.nan)
        return outputs.reshape(*inputs.shape[:-1], size)

    def advance(
        qpos: jax.Array, qvel: jax.Array, targets: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        inputs, like = jnp.concatenate([qpos, qvel, targets]), np.zeros(size, np.float32)
        state = jax.pure_callback(on_host, like, inputs, vmap_method="expand_dims")
        return state[: model.nq], state[model.nq :]

    return advance


def in_mjx(model: mujoco.MjModel, substeps: int) -> Physics:
    with contextlib.redirect_stdout(io.StringIO()):  # It prints that Warp is missing.
        from mujoco import mjx

    with jax.ensure_compile_time_eval():
        on_device, blank = mjx.put_model(model), mjx.make_data(model)

    @jax.jit  # So that it is traced once, however often the environment is.
    def advance(
        qpos: jax.Array, qvel: jax.Array, targets: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        def substep(_: int, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            fields = dict(zip(("qpos", "qvel", "qacc_warmstart"), state, strict=True))
            with jax.default_matmul_precision("highest"):  # A GPU would round to ten bits.
                data = mjx.step(on_device, blank.replace(ctrl=targets, **fields))
            return tuple(getattr(data, name).astype(jnp.float32) for name in fields)

        return jax.lax.fori_loop(0, substeps, substep, (qpos, qvel, jnp.zeros_like(qvel)))[:2]

    return advance


ENGINES = {"mjx": in_mjx, "mujoco": in_mujoco}
