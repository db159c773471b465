"""Demonstrations in every space, as people keep them."""

import dataclasses
import gzip
import pickle
from collections import namedtuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl import Box, Discrete, MultiDiscrete
from purerl.agents.imitation import demonstrations
from purerl.agents.imitation.rows import RowReader
from tests.probes import tiny

KEY = jax.random.key(0)
PLAIN = {"obs": Box(-9, 9, (2,)), "action": Discrete(3, start=5)}

# Two episodes, of three steps and of two.
OBS, ACTION = np.float32([[1, 2], [2, 3], [3, 4], [4, 5], [5, 6]]), np.array([5, 6, 7, 7, 6])
FINAL, ONE_HOT = np.float32([[9, 9]]), np.eye(3)[ACTION - 5]
EPISODES = [(OBS[:3], ACTION[:3]), (OBS[3:], ACTION[3:])]
WITH_FINAL = [(np.concatenate([obs, FINAL]), action) for obs, action in EPISODES]
JOINED = np.concatenate([obs for obs, _ in WITH_FINAL])
MASK = np.arange(4) < np.array([[3], [2]])
DONES = np.array([0, 0, 1, 0, 1], bool)

Step = namedtuple("Step", "reward action state")


@dataclasses.dataclass
class Trajectory:
    obs: np.ndarray
    acts: np.ndarray
    infos: object = None
    terminal: bool = True


def padded(x, filler=0, steps=4):
    whole = np.full((2, steps, *x.shape[1:]), filler, float)
    whole[:, :4][MASK] = x
    return whole


PADDED = {"obs": padded(OBS), "action": padded(ACTION)}


def read(given, layout=PLAIN):
    shown = purerl.BCConfig(env="", demonstrations=given).demonstrations
    return RowReader(layout, of_features=False)(demonstrations.named_records(shown))


def assert_are_the_steps(rows):
    order = np.argsort(rows["obs"][:, 0])
    assert rows["obs"][order].tolist() == OBS.tolist()
    assert rows["action"][order].tolist() == ACTION.tolist()


ARRAYS = {
    "D4RL": {
        "observations": OBS,
        "next_observations": -OBS,
        "actions": ACTION,
        "terminals": DONES,
        "masks": ~DONES,
        "infos/qpos": OBS,
    },
    "Stable Baselines": {"obs": OBS, "actions": ACTION[:, None], "episode_returns": [1, 2]},
    "states": {"States ": OBS.astype(">f8"), "ACTIONS": ACTION.astype(float)},
    "a simulator's states too": {"obs": OBS, "states": -OBS, "actions": ACTION},
    "one-hot": {"obs": OBS, "action": ONE_HOT},
    "a mask of actions": {"obs": OBS, "action": ACTION, "mask": ONE_HOT},
    "one environment": {"obs": OBS[:, None], "action": ACTION},
    "one episode": {"obs": OBS[None], "action": ACTION[None, :, None]},
    "a final obs": {"obs": np.concatenate([OBS, FINAL]), "action": ACTION},
    "finals by indices": {"obs": JOINED, "acts": ACTION, "indices": [3], "terminal": [1, 1]},
    "finals by lengths": {"obs": JOINED, "action": ACTION, "lengths": [3, 2]},
    "finals by dones": {"obs": JOINED, "action": ACTION, "dones": DONES},
    "finals by starts": {"obs": JOINED, "action": ACTION, "episode_starts": np.roll(DONES, 1)},
    "a mask": PADDED | {"mask": MASK},
    "a mask of padding": PADDED | {"is_pad": ~MASK},
    "lengths": {"obs": padded(OBS, np.nan), "action": padded(ACTION, -1), "lengths": [3, 2]},
    "time first": {key: x.swapaxes(0, 1) for key, x in PADDED.items()} | {"lengths": [3, 2]},
    "padded finals": {"obs": padded(OBS, 9, 5), "action": padded(ONE_HOT), "valid": MASK * 1.0},
    "named episodes": {
        f"demo_{index}/{key}": x
        for index, episode in enumerate(WITH_FINAL)
        for key, x in zip(("observations", "actions"), episode, strict=True)
    },
}
OBJECTS = {
    "lists of episodes": dict(zip(("obs", "action"), zip(*EPISODES, strict=True), strict=True)),
    "episodes as dicts": [{"observations": x, "actions": y, "id": "a"} for x, y in WITH_FINAL],
    "episodes as pairs": WITH_FINAL,
    "episodes as objects": tuple(Trajectory(*episode) for episode in WITH_FINAL),
    "episodes by name": {f"ep{i}": Trajectory(*x) for i, x in enumerate(EPISODES)} | {"env": "a"},
    "episodes as tables": [np.column_stack(episode) for episode in EPISODES],
    "episodes of steps": [list(zip(*episode, strict=True)) for episode in EPISODES],
    "objects in an array": (np.array([OBS[:3], OBS[3:]], object), [ACTION[:3], ACTION[3:]]),
    "steps as dicts": [
        {"obs": x, "action": y, "info": {}} for x, y in zip(OBS, ONE_HOT, strict=True)
    ],
    "steps as tuples": [(x, y, 1.0, -x, False, {}) for x, y in zip(OBS, ACTION, strict=True)],
    "steps as named tuples": [Step(0.0, y, x) for x, y in zip(OBS, ACTION, strict=True)],
    "steps as lists": [[x.tolist(), int(y)] for x, y in zip(OBS, ACTION, strict=True)],
    "rows as tuples": [(*x, y) for x, y in zip(OBS, ACTION, strict=True)],
    "a list of two": [OBS, ACTION],
    "with rewards": (OBS, ACTION, np.ones(5)),
    "a one-hot table": np.column_stack([OBS, ONE_HOT]),
    "named columns": np.array(
        list(zip(ACTION, OBS, strict=True)), [("action", int), ("obs", float, 2)]
    ),
}


@pytest.mark.parametrize("form", ARRAYS | OBJECTS)
def test_each_form_gives_the_same_steps(form, tmp_path):
    assert_are_the_steps(read((ARRAYS | OBJECTS)[form]))
    if form in ARRAYS:
        np.savez_compressed(file := tmp_path / "shown.npz", **ARRAYS[form], notes=np.array([None]))
        assert_are_the_steps(read(file))
        with np.load(file) as opened:
            assert_are_the_steps(read(opened))


def test_tensors_and_data_frames():
    class Tensor:
        """As torch's with a gradient, which NumPy cannot read."""

        def __array__(self):
            raise RuntimeError

        detach = cpu = float = lambda self: self
        is_floating_point, numpy = lambda self: True, lambda self: OBS

    assert_are_the_steps(read((Tensor(), jnp.asarray(ACTION, jnp.bfloat16))))
    frame = pytest.importorskip("pandas").DataFrame
    assert_are_the_steps(read(frame({"action": ACTION, "obs": list(OBS), "note": "a"})))
    assert_are_the_steps(read(frame(np.column_stack([OBS, ACTION]))))


def test_several_files_a_folder_and_npy(tmp_path):
    (apart := tmp_path / "apart").mkdir()
    files = [tmp_path / "a.npz", tmp_path / "b.npy"]
    np.savez(files[0], obs=WITH_FINAL[0][0], action=WITH_FINAL[0][1])
    np.save(files[1], np.column_stack(EPISODES[1]))
    for name, x in {"observations": OBS, "actions": ACTION, "rewards": ACTION}.items():
        np.save(apart / name, x)
    for given in (files, tmp_path, apart, (apart / "actions.npy", apart / "observations.npy")):
        assert_are_the_steps(read(given))


def test_axes_for_time_and_environments_and_episodes_of_two_steps():
    obs, action = np.arange(24).reshape(4, 3, 2) / 9, 5 + np.arange(9).reshape(3, 3) % 2
    rows = read({"obs": obs, "action": action})
    np.testing.assert_allclose(rows["obs"], obs[:3].reshape(9, 2), rtol=1e-6)
    assert rows["action"].tolist() == action.ravel().tolist()
    rows = read([([0, 1], [2, 3])] * 3, {"obs": Discrete(4), "action": Discrete(4)})
    assert (rows["obs"].tolist(), rows["action"].tolist()) == ([0, 1] * 3, [2, 3] * 3)


PAIRS = {"obs": OBS, "action": ACTION}
GRID = {"obs": Box(0, 255, (2,), np.uint8), "action": Box(-3, 3, (1,), np.int64)}
SINGLES = {"obs": Box(-9, 9, (1,)), "action": Discrete(2)}


@pytest.mark.parametrize(
    ("given", "layout", "message"),
    [
        (PAIRS | {"action": ACTION - 5}, PLAIN, r"\['action'\] has 0 in row 0.*from 5 to 7"),
        (PADDED, PLAIN, "end in up to 2 rows of zeros.*'lengths'"),
        (PADDED | {"mask": ~MASK}, PLAIN, "keeps only the rows of zeros"),
        (PADDED | {"padding_mask": MASK}, PLAIN, "name it 'mask' if"),
        (PADDED | {"mask": MASK[:, :3]}, PLAIN, r"\['mask'\] has shape \(2, 3\)"),
        (PADDED | {"mask": MASK * 0.5}, PLAIN, r"\['mask'\] has 0.5"),
        (PADDED | {"mask": MASK * 0}, PLAIN, "has no steps"),
        (PADDED | {"lengths": [3, 3]}, PLAIN, r"\['action'\]\[1\] has 0.0 in row 2"),
        (PADDED | {"lengths": [5, 2]}, PLAIN, "2 lengths of up to 5"),
        (PAIRS | {"obs": JOINED}, PLAIN, "one more obs.*'lengths'"),
        (PAIRS | {"action": ONE_HOT * 0.8 + 0.1}, PLAIN, "A one-hot row has one 1"),
        (PAIRS | {"obs": OBS.T}, PLAIN, r"\['obs'\] has shape \(2, 5\)"),
        (PAIRS | {"obs": {"a": OBS}}, PLAIN, r"has entries \['a'\]"),
        (PAIRS | {"action": ["left"] * 5}, PLAIN, r"\['action'\]\[0\] is 'left'"),
        ({"train": PAIRS, "test": PAIRS}, PLAIN, r"has \['test', 'train'\]"),
        ([PAIRS, PAIRS | {"action": ACTION[:2]}], PLAIN, r"\[1\]\['action'\] has shape \(2,\)"),
        ([], PLAIN, "give rows of numbers"),
        (np.column_stack([OBS, ACTION, ACTION, DONES]), PLAIN, "A one-hot row has one 1"),
        ((OBS, DONES[:, None]), SINGLES, r"\['obs'\] has shape \(5, 2\)"),
        ((OBS / 255, ACTION - 5), GRID, r"\['obs'\] has 0.00392157 in row 0.*whole numbers"),
        ((OBS, ACTION - 3), GRID, r"\['action'\] has 4 in row 2"),
    ],
)
def test_what_could_be_misread_is_named(given, layout, message):
    with pytest.raises(ValueError, match=message):
        read(given, layout)


def test_observations_in_other_units_get_a_warning():
    with pytest.warns(UserWarning, match=r"\['obs'\] has 100 in row 0.*environment's units"):
        read((OBS * 100, ACTION))


def test_a_file_that_cannot_be_read_says_why(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("good.npz", **PAIRS)
    np.savez("unnamed.npz", OBS, ACTION)
    np.savez("ragged.npz", obs=np.array([OBS[:3], OBS[3:]], object), action=ACTION)
    np.save("dict.npy", PAIRS)
    good = (tmp_path / "good.npz").read_bytes()
    contents = {"cut": good[:200], "empty": b"", "gz": gzip.compress(good), "csv": b"1,2,5"}
    for name, content in (contents | {"pkl": pickle.dumps(PAIRS)}).items():
        (tmp_path / name).write_bytes(content)
    causes = {
        "unnamed.npz": r"has \['arr_0', 'arr_1'\]; give 'obs' and 'action'",
        "ragged.npz": "'obs' holds Python objects",
        "dict.npy": "it holds Python objects",
        "cut": "not a zip file",
        "empty": "it is empty",
        "gz": "gzip",
        "csv": "not an .npz or .npy file",
        "pkl": "pickles are never loaded",
    }
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=f"{name} .*{cause}"):
            read(name)
    monkeypatch.setattr(demonstrations, "MAX_BYTES", 500)
    with pytest.raises(ValueError, match=r"in its 2 files.*cut it to at most"):
        read(["good.npz"] * 2)


def test_a_rollout_loses_its_resets_and_names_a_step_that_is_not_finite():
    obs = padded(OBS, np.nan).swapaxes(0, 1)
    extras = {
        "reset_only": ~MASK.T,
        "features": obs[:, :, None],
        "features_valid": np.ones((4, 2, 1)),
    }
    rollout = purerl.Rollout(obs, PADDED["action"].T, terminated=MASK.T, extras=extras)
    for given in (rollout, rollout.fields(), [rollout[:, 0], rollout[:, 1]]):
        assert_are_the_steps(read(given))
    broken = rollout.replace(extras={})
    with pytest.raises(ValueError, match=r"\['obs'\] has nan at step 2 of environment 1"):
        read(broken)
    assert_are_the_steps(read(broken.fields() | {"mask": MASK.T}))


def test_the_description_that_run_folders_hold_stays_the_same():
    def described(given):
        return repr(purerl.BCConfig(env="", demonstrations=given).demonstrations)

    for given in (
        PAIRS,
        (OBS.tolist(), tuple(ACTION)),
        ARRAYS["D4RL"],
        PAIRS | {"lengths": [3, 2]},
    ):
        assert described(given) == "5 demonstrations, SHA-256 1b90c1496e226b6b"
    assert described(OBJECTS["rows as tuples"]) == "5 demonstrations, SHA-256 fe5caffe60c2e06e"
    marks = [{"lengths": [3, 2]}, {"lengths": [2, 2]}, {"mask": MASK}, {"is_pad": MASK}]
    assert len({described(PADDED | mark) for mark in marks}) == len(marks)


def random_space(rng, depth=2):
    shape = tuple(rng.integers(1, 4, rng.integers(1, 3)).tolist())
    parts = [random_space(rng, depth - 1) for _ in range(rng.integers(1, 4))] if depth else []
    kinds = [
        Discrete(int(rng.integers(2, 5)), int(rng.integers(-3, 4))),
        MultiDiscrete(rng.integers(2, 5, shape), rng.integers(-3, 4, shape)),
        Box(-4, 4, shape, np.int64),
        Box(-4, 4, shape, np.float64),
        *[tuple(parts), {f"part{i}": x for i, x in enumerate(parts)}] * 2 * bool(depth),
    ]
    return kinds[rng.integers(len(kinds))]


@pytest.mark.parametrize("seed", range(40))
def test_random_nested_spaces_are_read_exactly(seed, tmp_path):
    rng = np.random.default_rng(seed)
    layout = {"obs": random_space(rng), "action": random_space(rng)}

    def draw(part):
        if isinstance(part, Box):
            return rng.integers(-4, 5, (12, *part.shape)).astype(part.dtype)
        sizes = part.n if isinstance(part, Discrete) else part.nvec
        return rng.integers(0, sizes, (12, *part.shape)) + part.start

    rows = jax.tree.map(draw, layout)
    by_name = {
        jax.tree_util.keystr(path, simple=True, separator="/"): x
        for path, x in jax.tree.leaves_with_path(rows)
    }
    np.savez(tmp_path / "shown.npz", **by_name)

    def cut(*parts):
        return [jax.tree.map(lambda x, part=part: x[part], rows) for part in parts]

    forms = [
        rows,
        tmp_path / "shown.npz",
        jax.tree.map(lambda x: x.reshape(2, 6, *x.shape[1:]), rows),
        cut(slice(5), slice(5, 12)),
        cut(*range(12)),
        [(step["obs"], step["action"]) for step in cut(*range(12))],
    ]
    for given in forms:
        jax.tree.map(np.testing.assert_array_equal, read(given, layout), rows)


class Workshop(purerl.Env):
    """One step, in spaces of every kind. It shows a side, 0 or 1."""

    observation_space = {  # noqa: RUF012
        "arm": {"angle": Box(0, 1, (1,)), "joint": Discrete(2, start=7)},
        "tray": (MultiDiscrete([[2, 2], [2, 3]], start=1), Box(0, 1, (2,), np.int8)),
    }
    action_space = {  # noqa: RUF012
        "gear": Discrete(3, start=-1),
        "hand": (Box(0, 10, (1,)), Box(-3, 3, (1,), np.int32), MultiDiscrete([[2], [3]], start=4)),
    }

    def reset(self, key):
        side = jax.random.randint(key, (), 0, 2)
        return side, self.show(side)

    def step(self, key, side, action):
        return side, purerl.TimeStep(self.show(side), action["gear"] == 2 * side - 1, True)

    @staticmethod
    def show(side):
        tray = jnp.full((2, 2), 1 + side), jnp.full(2, side, jnp.int8)
        return {"arm": {"angle": jnp.full(1, side, float), "joint": 7 + side}, "tray": tray}

    @staticmethod
    def expert(obs, key=None):
        side = obs["arm"]["joint"] - 7
        hand = jnp.full(1, 2.0 + 6 * side), jnp.full(1, 3 - 5 * side), jnp.full((2, 1), 4 + side)
        return {"gear": 2 * side - 1, "hand": hand}


def from_function(key, n):
    obs = jax.vmap(Workshop.show)(jax.random.randint(key, (n,), 0, 2))
    return obs, jax.vmap(Workshop.expert)(obs)


def test_cloning_gives_back_the_environments_own_values():
    shown = purerl.rollout(Workshop(), Workshop.expert, KEY, 8, 2)
    small = {"total_timesteps": 8, "num_envs": 1, "num_steps": 1, "hidden_sizes": ()}
    cfg = purerl.BCConfig(env=Workshop(), demonstrations=shown, learning_rate=3e-3, **small)
    policy = purerl.make_policy(cfg, purerl.make_train(cfg)(KEY).state)
    obs = jax.tree.map(lambda x: x[:, 0], shown.obs)
    close = lambda x, y: np.testing.assert_allclose(x, y[:, 0], atol=0.3)  # noqa: E731
    jax.tree.map(close, policy(obs), shown.action)


def test_gail_learns_choices_and_amounts_from_a_function():
    small = {"discriminator_hidden_sizes": (8,), "discriminator_batch_size": 32}
    fields = small | {"total_timesteps": 64 * 80, "learning_rate": 1e-2, "gamma": 0.5}
    cfg = tiny(Workshop(), purerl.GAILConfig, demonstrations=from_function, **fields)
    assert purerl.make_train(cfg)(KEY).metrics["episode_return"][-5:].mean() > 0.9

    def from_0(key, n):
        obs, action = from_function(key, n)
        return obs, action | {"gear": action["gear"] + 1}

    with pytest.raises(ValueError, match=r"\['action'\]\['gear'\] has 2 in row"):
        purerl.make_train(cfg.replace(demonstrations=from_0))


@pytest.mark.parametrize("form", ["file", "list"])
def test_files_that_are_written_again_are_read_again(form, tmp_path):
    class Choice(purerl.Env):
        observation_space, action_space = Discrete(1), Discrete(2)

        def reset(self, key):
            return 0, 0

        def step(self, key, state, action):
            return 0, purerl.TimeStep(0, action, True)

    file, small = tmp_path / "shown.npz", {"total_timesteps": 2, "num_envs": 1, "num_steps": 1}
    shown = file if form == "file" else [file, file]
    cfg = purerl.BCConfig(
        env=Choice(), demonstrations=shown, hidden_sizes=(), learning_rate=1.0, **small
    )
    digests = set()
    for action in (0, 1):
        np.savez(file, obs=[0, 0], action=[action] * 2)
        assert purerl.make_train(cfg)(KEY).metrics["episode_return"][-1] == action
        digests.add(demonstrations.digest_of_files(cfg.demonstrations))
    assert len(digests) == 2
