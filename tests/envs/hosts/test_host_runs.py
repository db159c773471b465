"""Training, saving and resuming around any `HostEnv`."""

import csv
import re
import signal

import jax
import numpy as np
import pytest

import purerl
from purerl.cli.main import main
from purerl.experiment.reports.curves import gather

KEY = jax.random.key(0)


class Clock(purerl.HostEnv):
    """Episodes of five steps, shown in one array that it overwrites."""

    observation_space, action_space, num_envs = purerl.Box(0, 5, (1,)), purerl.Discrete(2), 2

    def __init__(self, at_step=None):
        self.obs, self.at_step = np.zeros((2, 1)), at_step or {}
        self.steps, self.seeds, self.closes = 0, [], 0

    def __repr__(self):
        return "Clock"

    def reset(self, seed):
        self.seeds.append(seed)
        self.obs[:] = 0
        return self.obs

    def step(self, action):
        self.steps += 1
        self.at_step.get(self.steps, lambda: None)()
        self.obs += 1
        final = self.obs.copy()
        self.obs %= 5
        return self.obs, purerl.TimeStep(final, np.asarray(action), final[:, 0] == 5)

    def metrics(self):
        return {"=late": self.steps} if self.steps >= 8 else {}

    def close(self):
        self.closes += 1


def config(env, **fields):
    fields = {"num_steps": 4, "total_timesteps": 40, "hidden_sizes": (4,)} | fields
    return purerl.A2CConfig(env=env, num_envs=2, **fields)


def fail():
    raise RuntimeError("The physics blew up.")


def rows_of(folder):
    with (folder / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.filterwarnings("ignore:.*cannot be launched anew")
def test_every_way_of_running_gives_one_result_and_compiles_once(compilations, tmp_path):
    cfg = config(env := Clock(), recurrent="gru", memory_size=4, num_minibatches=1)
    train = purerl.make_train(cfg)
    whole = train(KEY)
    assert (whole.metrics["episode_length"][1:] == 5).all()

    compilations.clear()
    train(KEY)
    assert not compilations

    start = run_state = train.init(KEY)
    for _ in range(train.num_logs):
        run_state, _ = train.advance(run_state)
    assert start.state.iteration == 0
    states = [purerl.train_seeds(cfg, 2).state, purerl.run(cfg, tmp_path, progress=False).state]
    for state in (run_state.state, *(jax.tree.map(lambda x: x[0], x) for x in states)):
        jax.tree.map(np.testing.assert_array_equal, state.params, whole.state.params)
    assert (len(env.seeds), len(set(env.seeds))) == (6, 2)


def test_tracing_says_to_call_it_without_jit():
    cfg = config(Clock())
    train = purerl.make_train(cfg)
    state = train.init(KEY).state
    for traced in (
        lambda: jax.jit(train)(KEY),
        jax.jit(lambda: train(KEY)),
        lambda: jax.vmap(train)(jax.random.split(KEY)),
        lambda: jax.jit(lambda x: purerl.make_train(cfg.replace(gamma=x))(KEY))(0.9),
        lambda: jax.jit(purerl.evaluate)(cfg, state, KEY),
    ):
        with pytest.raises(ValueError, match=r"without jax\.jit"):
            traced()


@pytest.mark.parametrize(
    ("trouble", "raised", "saved"),
    [
        (fail, RuntimeError, 2),
        (lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt, 3),
    ],
)
def test_trouble_saves_first_and_closes_after(tmp_path, trouble, raised, saved):
    cfg, at_closing = config(env := Clock({10: trouble})), []
    env.close = lambda: at_closing.append(int(purerl.load(tmp_path, cfg=cfg)[1].iteration))
    with pytest.raises(raised):
        purerl.run(cfg, tmp_path, checkpoint_every=1_000, progress=False)
    assert at_closing == [saved]

    result = purerl.run(config(env := Clock()), tmp_path, resume="anyway", progress=False)
    assert (env.steps, env.closes) == (20 - 4 * saved, 0)
    assert [row["timesteps"] for row in rows_of(tmp_path)] == ["8", "16", "24", "32", "40"]
    # The episodes that were cut count for nothing.
    assert (result.metrics["episode_length"][0, 1:] == 5).all()


def test_a_simulators_metrics_may_begin_late(tmp_path):
    result = purerl.run(config(Clock()), tmp_path, progress=False)
    np.testing.assert_array_equal(result.metrics["env/=late"], [[np.nan, 8, 12, 16, 20]])
    assert [row["env/=late"] for row in rows_of(tmp_path)] == ["nan", "8.0", "12.0", "16.0", "20.0"]


def test_a_run_says_when_something_else_has_stepped_its_simulator_and_no_return_crosses_that():
    sizes = {"total_timesteps": 12, "buffer_size": 12, "learning_starts": 8, "num_logs": 2}
    cfg = purerl.DQNConfig(env=(env := Clock()), num_envs=2, hidden_sizes=(4,), **sizes)
    train = purerl.make_train(cfg)
    run_state, _ = train.advance(train.init(KEY))
    purerl.rollout(env, lambda obs, key: 0, KEY, 2)
    with pytest.warns(UserWarning, match="cuts its episodes"):
        run_state, metrics = train.advance(run_state)
    assert (len(env.seeds), metrics["episode_count"]) == (3, 0)
    ring = run_state.state.extras["replay"]
    np.testing.assert_array_equal(ring["obs"][::2, 0], [0, 1, 2, 0, 1, 2])
    np.testing.assert_array_equal(ring["valid"][::2], [1, 1, 1, 0, 1, 1])


def test_a_bad_metric_is_named_after_saving_and_a_bad_callback_closes_nothing(tmp_path):
    cfg = config(env := Clock())
    with pytest.raises(RuntimeError):
        purerl.run(cfg, tmp_path, callback=lambda *_: fail(), progress=False)
    assert env.closes == 0
    env.metrics = lambda: {"speeds": np.ones(2)}
    with pytest.raises(ValueError, match="'speeds' as an array"):
        purerl.run(cfg, tmp_path, resume="anyway", progress=False)
    assert purerl.load(tmp_path, cfg=cfg)[1].iteration == 2


def test_a_nan_is_counted_and_never_sent_back():
    class Spoilt(Clock):
        action_space = purerl.Box(-1, 1, ())

        def step(self, action):
            assert np.isfinite(action).all()
            obs, timestep = super().step(action)
            return obs * (np.nan if self.steps == 2 else 1), timestep

    state, metrics = purerl.make_train(config(Spoilt()))(KEY)
    assert metrics["nonfinite_count"].sum() == 2
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(state.params))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": np.zeros((2, 1))}, r"reward as an array of shape \(2, 1\); give .* \(2,\)"),
        ({"obs": {"a": np.zeros((2, 1))}}, "next_obs as a dict"),
        ({"extras": {"cost": np.zeros(2)}}, "disagree on 'cost'"),
        ({"metrics": {"speed": np.zeros(3)}}, r"metrics\['speed'\] as an array of shape \(3,\)"),
    ],
)
def test_a_wrong_step_is_named(change, message):
    class Wrong(Clock):
        def step(self, action):
            obs, timestep = super().step(action)
            return obs, timestep.replace(**change)

    with pytest.raises(ValueError, match=message):
        purerl.rollout(Wrong(), lambda obs, key: 0, KEY, 1)


@pytest.mark.slow
def test_the_command_line_trains_seeds_in_turn(tmp_path, capsys):
    out = str(tmp_path / "run")
    sizes = ["--num-envs", "2", "--num-steps", "16", "--hidden-sizes", "4", "--seeds", "2"]
    common = ["train", "a2c", "--env", "gymnasium/CartPole-v1", *sizes, "--checkpoint-every", "1e6"]
    main([*common, "--total-timesteps", "64", "--out", out])
    main(["train", out, "--resume", "--total-timesteps", "96"])
    main([*common, "--total-timesteps", "32", "--out", f"{out}-warm", "--checkpoint", out])
    capsys.readouterr()
    main(["eval", out, "--episodes", "2"])
    lines = capsys.readouterr().out.splitlines()
    assert [line.partition(":")[0] for line in lines] == [f"seed {n} at 96 steps" for n in (0, 1)]
    assert [curve.values.shape for curve in gather(out, "entropy")] == [(2, 3)]
    first, second = (jax.tree.leaves(purerl.load(out, seed)[1].params)[-1] for seed in (0, 1))
    assert (first != second).any()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*cannot be launched anew")
def test_a_sweep_takes_its_points_in_turn(tmp_path):
    cfg, grid = config(env := Clock()), {"learning_rate": [0.0, 0.1]}
    for _ in range(2):
        points = purerl.sweep(cfg, grid, directory=tmp_path, metric="env/=late")
    assert env.steps == 2 * 20
    assert [float(result.metrics["learning_rate"][0, 0]) > 0 for _, result in points] == [0, 1]


class OnDevice(Clock):
    """Its arrays are committed to a device, as those from DLPack are."""

    def reset(self, seed):
        return jax.device_put(np.float32(super().reset(seed)), jax.devices()[0])

    def step(self, action):
        obs, timestep = super().step(action)
        arrays = np.float32(obs), np.float32(timestep.obs), np.float32(timestep.reward)
        obs, *outcome = jax.device_put((*arrays, timestep.terminated), jax.devices()[0])
        return obs, purerl.TimeStep(*outcome)


def test_arrays_on_a_device_compile_acting_and_updating_once(caplog):
    cfg = config(OnDevice(), recurrent="gru", memory_size=3, num_minibatches=1)
    with jax.log_compiles():
        purerl.train_seeds(cfg, 1)
    compiled = re.findall(r"Finished XLA compilation of jit\((\w+)\)", caplog.text)
    assert [compiled.count(name) for name in ("act", "update", "report")] == [1, 1, 1]
