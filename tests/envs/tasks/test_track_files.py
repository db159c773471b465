import random
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import purerl
from benchmarks.driving import drive_every_vehicle
from purerl.envs import registry
from purerl.envs.tasks.driving import track_files
from purerl.experiment.runs import folders

TRAFFIC = Path(__file__).parents[4] / "shared/data/traffic"
needs_samples = pytest.mark.skipif(not TRAFFIC.exists(), reason="The sample recordings are absent.")

HEADER = "track_id,frame_id,timestamp_ms,agent_type,x,y,vx,vy,psi_rad,length,width"
ROWS = [
    f"{track},{frame},{100 * frame},car,{1000.5 + frame},{track / 2},10,0,0.25,4.5,1.8"
    for track in (2, 10)
    for frame in range(1, 15)
]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (path := tmp_path / "tracks.csv").write_bytes(text.encode())
        return purerl.make_env("purerl/Roundabout", tracks=path).scene

    return load


def by_cell(change, text=CLEAN):
    return "\n".join(",".join(change(line.split(","))) for line in text.splitlines())


VARIANTS = {
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": re.sub(r"1(0\d\d\.5)", r'"1,\1"', CLEAN),
    "thousands with points": re.sub(r"1(0\d\d)\.5", r"1.\1,5", CLEAN.replace(",", ";")),
    "thousands with spaces": re.sub(r"1(0\d\d\.5)", "1\u00a0\\1", CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "upper case": CLEAN.upper(),
    "column order": by_cell(reversed),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": by_cell(lambda cells: [f'"{cell}"' for cell in cells]),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "a title": "Recording 0\n\n" + CLEAN,
    "unsorted": "\n".join([HEADER, *random.Random(0).sample(ROWS, len(ROWS))]),
    "ids as floats": CLEAN.replace("\n2,1", "\n2.0,1"),
    "a pedestrian": CLEAN + "P1,1,100,pedestrian/bicycle,0,0,1,1,,,\n",
    "no optional columns": by_cell(lambda cells: cells[:2] + cells[4:]),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_files_as_people_save_them_give_the_same_scene(load, name):
    clean, scene = load(CLEAN), load(VARIANTS[name])
    assert (clean.rows.id.tolist(), clean.rows.x[0], clean.rows.y[0]) == ([0, 1] * 14, -6.5, -2)
    jax.tree.map(np.testing.assert_array_equal, scene.rows, clean.rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("psi_rad", "psi"), "line 1: the header has no psi_rad column"),
        (CLEAN.replace(ROWS[17] + "\n", ""), "line 19, track 10: there is a gap before frame 5"),
        (CLEAN + ROWS[3], "line 30, track 2: frame 4 is there twice"),
        (CLEAN.replace("1003.5", "n/a"), "line 4, track 2: x is 'n/a'"),
        (CLEAN.replace("1003.5", "inf"), "line 4, track 2: x is 'inf'"),
        (CLEAN.replace("1003.5", "1003,5"), "line 4, track 2: the cells do not match"),
        (CLEAN.replace("1003.5", '"1,003"'), "line 4, track 2: x is '1,003'"),
        (CLEAN + ",,,,m,m", "line 30: track_id is empty.*rows of units"),
        (CLEAN[:-9], "line 29, track 10: length is ''"),
        (CLEAN.replace("00,car", "0,car"), "line 3, track 2: frames are 10 ms apart"),
        (CLEAN.replace("4.5,1.8", "4.5,0"), "line 2, track 2: the size is 4.5 by 0"),
        (CLEAN.replace("1003.5", "10003.5"), "line 4, track 2: it jumps 9001 m"),
        (CLEAN.replace("0.25", "90"), "line 2, track 2: psi_rad is 90"),
        (CLEAN.replace(",10,0,", ",36,0,"), "mean speed of 36 in vx and vy, and of 10"),
        (CLEAN.replace("300,car", '300,"pedestrian', 1), "line 4: this row is not CSV"),
        (HEADER, "has no vehicles"),
        ("", "there is no header"),
    ],
    ids=lambda text: text[-20:],
)
def test_mistakes_name_the_file_the_line_and_the_track(load, text, message):
    with pytest.raises(ValueError, match=f"tracks.csv.*{message}"):
        load(text)


def test_limits(load, monkeypatch):
    with pytest.raises(ValueError, match="goes 10 m"):
        load("\n".join([HEADER, *ROWS[:5]]))
    monkeypatch.setattr(track_files, "MAX_AT_ONCE", 1)
    with pytest.raises(ValueError, match="2 vehicles in frame 1;"):
        load(CLEAN)
    monkeypatch.setattr(track_files, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match="use at most"):
        load(CLEAN)


def test_a_run_does_not_resume_on_other_tracks(tmp_path):
    (path := tmp_path / "tracks.csv").write_text(CLEAN)
    cfg = purerl.GAILConfig(
        env="purerl/Roundabout", env_options={"tracks": path, "predictor": None}
    )
    folders.write_manifest(tmp_path, cfg, [0], False)
    folders.check_same_run(tmp_path, cfg, [0])
    path.write_text(CLEAN.replace("4.5", "5"))
    registry._remembered.cache_clear()  # As in a new process.
    with pytest.raises(ValueError, match="files that env_options names have changed"):
        folders.check_same_run(tmp_path, cfg, [0])


@pytest.mark.slow
def test_generated_traffic_can_be_written_and_driven_again(tmp_path):
    generated = purerl.make_env("purerl/Crossroads", scene_seed=[0, 1])
    generated.write_tracks(file := tmp_path / "vehicle_tracks_000.csv")
    assert len(purerl.make_env("purerl/Crossroads", tracks=[file, file]).scene.recordings) == 4

    env = purerl.make_env("purerl/Crossroads", tracks=tmp_path, target_speeds=None)
    np.testing.assert_array_equal(env.scene.rows.frame, generated.scene.rows.frame)
    np.testing.assert_allclose(env.scene.rows.x, generated.scene.rows.x, atol=0.5)
    chased = drive_every_vehicle(env, lambda state, obs: env.expert_action(state))
    assert np.median(chased["position_error"]) < 0.3


@needs_samples
def test_two_cars_pass_each_other():
    env = purerl.make_env(
        "purerl/Roundabout", tracks=TRAFFIC / "interaction-format", target_speeds=None
    )
    assert [track.path[-1, 0] for track in env.scene.tracks] == pytest.approx([99, 69])

    def step(state, _):
        state, outcome = env.step(jax.random.key(0), state, jnp.zeros(1))
        return state, (outcome.reward, outcome.terminated, state.lidar[1:, 0].min())

    reward, terminated, nearest = jax.lax.scan(step, env.start(0)[0], length=99)[1]
    arrival = np.arange(2, 101)
    expected = np.where((arrival >= 63) & (arrival <= 68), -100, 0.1)
    np.testing.assert_allclose(reward, expected, atol=1e-4)
    assert not terminated.any()
    assert nearest.min() == pytest.approx(3.1623, abs=1e-4)


@needs_samples
@pytest.mark.parametrize("sample", ["interaction-format", "songdo"])
@pytest.mark.slow
def test_the_samples_simulate_and_render(sample, tmp_path):
    options = {"tracks": TRAFFIC / sample / "vehicle_tracks_000.csv"}
    cfg = purerl.GAILConfig(env="purerl/Roundabout", env_options=options, hidden_sizes=(4,))
    env = purerl.make_env(cfg.env, **options)
    if sample == "songdo":
        assert (len(env.scene.tracks), len(env.scene.egos), env.scene.at_once) == (133, 98, 128)
    rows = purerl.rollout(
        env, lambda obs, key: obs["action_mask"].argmax(), jax.random.key(0), 20, 8
    )
    demonstrations = jax.jit(env.demonstrations, static_argnums=1)(jax.random.key(0), 64)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((rows, demonstrations)))
    purerl.render(cfg, None, tmp_path / "drive.gif", max_steps=3)
    assert Image.open(tmp_path / "drive.gif").n_frames > 1
