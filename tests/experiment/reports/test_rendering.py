import pickle

import imageio_ffmpeg
import jax
import numpy as np
import pytest
from PIL import Image, ImageSequence

import purerl
from tests.probes import Constant, tiny


class Brightening(Constant):
    def render(self, time):
        return np.full((6, 8, 3), 40 * time, np.uint8)


CFG = tiny(Brightening(limit=4))


def test_a_gif_has_every_state_of_one_episode_and_shows_inline(tmp_path):
    rendering = purerl.render(CFG, None, tmp_path / "new" / "a.gif", greedy=False, fps=10)
    with Image.open(rendering) as gif:
        shades = [frame.convert("L").getpixel((0, 0)) for frame in ImageSequence.Iterator(gif)]
        assert (shades, gif.info["duration"]) == ([0, 40, 80, 120, 160], 100)
    assert rendering._repr_html_().startswith('<img src="data:image/gif;base64,R0lGOD')


def test_an_mp4_is_cut_at_max_steps(tmp_path):
    path = purerl.render(CFG, None, tmp_path / "a.mp4", max_steps=2).path
    about, *frames = imageio_ffmpeg.read_frames(str(path))
    assert about["size"] == (8, 6)
    assert [frame[0] for frame in frames] == pytest.approx([0, 40, 80], abs=3)


@pytest.mark.parametrize(
    "name",
    [
        "purerl/Factory",
        *(f"gymnax/{x}-v1" for x in ("Acrobot", "CartPole", "Pendulum")),
        *(
            f"gymnax/{x}"
            for x in ("MountainCar-v0", "MountainCarContinuous-v0", "Breakout-MinAtar")
        ),
    ],
)
def test_the_picture_follows_the_state(name):
    env = pickle.loads(pickle.dumps(purerl.make_env(name)))
    states = jax.device_get(
        jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.key(1), 12))[0]
    )
    pictures = [env.render(jax.tree.map(lambda x, i=i: x[i], states)) for i in range(12)]
    assert (pictures[0].dtype, pictures[0].shape[2]) == (np.uint8, 3)
    assert len({picture.tobytes() for picture in pictures}) > 1


@pytest.mark.slow
def test_brax_gets_its_viewer(tmp_path):
    cfg = tiny("brax/inverted_pendulum", env_options={"action_repeat": 2})
    rendering = purerl.render(cfg, None, tmp_path / "a.html", max_steps=3)
    assert "brax-viewer" in rendering.path.read_text()
    assert rendering._repr_html_().count("<") == 2


@pytest.mark.parametrize(
    ("cfg", "name", "options", "message"),
    [
        (tiny(Constant()), "a.gif", {}, r"give it a render\(state\)"),
        (CFG, "a.html", {}, r"end it in \.gif or \.mp4"),
        (CFG, "a.gif", {"fps": 0}, "fps is 0"),
    ],
)
def test_a_wrong_request_is_named(tmp_path, cfg, name, options, message, compilations):
    with pytest.raises(ValueError, match=message):
        purerl.render(cfg, None, tmp_path / name, **options)
    assert not compilations
