"""What is kept as best, and what a sweep ranks first, is what a user would call best."""

import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from benchmarks.driving import nearest_safe_speed
from purerl.experiment.sweeps import executors
from tests.probes import Constant, slow, tiny


class Paid(Constant):
    """One step, which pays its action."""

    action_space = purerl.Box(-np.inf, np.inf, ())

    def step(self, key, time, action):
        return time, purerl.TimeStep(self.observe(time), action, True)


class Scripted(purerl.Config):
    """After `n` updates, its policy's one action is `actions[n]`."""

    actions: tuple = ()

    def build(self, spec):
        def at(iteration):
            return {"action": jnp.asarray(self.actions, jnp.float32)[iteration]}

        return purerl.Agent(
            init=lambda key: purerl.TrainState(spec, at(0)),
            act=lambda state, memory, row, key, greedy=False: (
                memory,
                {"action": jnp.full(row["first"].shape, state.params["action"])},
            ),
            update=lambda state, rollout, key: (state.replace(params=at(state.iteration + 1)), {}),
            value=None,
        )


@pytest.mark.parametrize(
    ("actions", "logs", "best"),
    [
        ((0, 1, 5, 2, 0), 4, 5),
        ((0, 1, 6, 6, 7, 7, -9, -9, -9), 4, 7),  # The best returns come just before a collapse.
        slow((0, 1, 2, 3, -9), 4, 3),  # The last policy has not played.
        slow((0, 1, 2, 3, 4, 5, 6), 3, 6),
        slow((1, np.inf, 3, np.nan, 0, 0), 5, 3),
    ],
)
def test_the_best_policy_is_the_one_that_earned_the_returns(actions, logs, best, tmp_path):
    steps = len(actions) - 1
    cfg = Scripted(
        env=Paid(), actions=actions, num_envs=1, num_steps=1, total_timesteps=steps, num_logs=logs
    )
    common = {"resume": True, "progress": False, "checkpoint_every": 100}
    purerl.run(cfg, tmp_path, callback=lambda run, _: run.state.iteration[0] == 2, **common)
    purerl.run(cfg, tmp_path, **common)
    assert purerl.load(tmp_path / "best", cfg=cfg)[1].params["action"] == best


class Drivers(purerl.Config):
    """The first stops dead, the second follows the safe rule, and the third drives flat out."""

    driver: float = 0.0

    def build(self, spec):
        def act(state, memory, row, key, greedy=False):
            safe = jax.vmap(nearest_safe_speed, (None, 0))(None, row["obs"])
            choice = state.params["driver"].astype(int)
            return memory, {"action": jnp.stack([0 * safe, safe, 0 * safe + 6])[choice]}

        def update(state, rollout, key):
            return state, {}

        start = {"driver": jnp.float32(self.driver)}
        return purerl.Agent(
            init=lambda key: purerl.TrainState(spec, start), act=act, update=update, value=None
        )


def test_drivers_rank_by_the_drives_that_they_complete(capsys):
    cfg = Drivers(
        env="purerl/Roundabout", num_envs=16, num_steps=200, total_timesteps=3_200, eval_episodes=32
    )
    results = [x.metrics for _, x in purerl.sweep(cfg, {"driver": [0.0, 1.0, 2.0]}, progress=False)]
    header, first, *_ = capsys.readouterr().out.splitlines()
    assert (header.split()[2], first.split()[1]) == ("env/final/completed", "1.0")
    assert np.argmax([x["eval_completed"] for x in results]) == 1
    assert np.argmax([x["episode_return"] for x in results]) != 1


def test_an_interrupted_sweep_goes_on_from_where_it_was(tmp_path, monkeypatch):
    cfg, grid = tiny("gymnax/CartPole-v1"), {"learning_rate": [1e-3]}
    [(_, whole)] = purerl.sweep(cfg, grid, progress=False)
    with monkeypatch.context() as patch:
        patch.setattr(executors, "_SECONDS_WORTH_SAVING", 0)
        once = map(signal.raise_signal, [signal.SIGINT])  # A second would not wait for the save.
        patch.setattr(executors.Progress, "show", lambda *_: next(once, None))
        with pytest.raises(KeyboardInterrupt):
            purerl.sweep(cfg, grid, directory=tmp_path, progress=False)
    assert purerl.load(next(tmp_path.glob("learning*")))[1].iteration == 1
    [(_, resumed)] = purerl.sweep(cfg, grid, directory=tmp_path, progress=False)
    jax.tree.map(np.testing.assert_array_equal, resumed, whole)
