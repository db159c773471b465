"""The short form of `benchmarks.kills`."""

import os

from benchmarks.kills import finish, kill_once, outcome, train

FLAGS = "--seeds 3 --total-timesteps 16000 --hidden-sizes 8 --batch-size 8"
ARGUMENTS = ["dqn-cartpole", *FLAGS.split()]


def test_killed_runs_resume_bit_for_bit_and_compile_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    quiet, killed, cache = tmp_path / "quiet", tmp_path / "killed", tmp_path / "purerl/xla"
    finish(train(ARGUMENTS, quiet))
    programs = set(os.listdir(cache))
    assert any("advance" in name for name in programs)

    assert kill_once(ARGUMENTS, killed, 5_000, in_a_save=True, delay=0)
    finish(train(ARGUMENTS, killed))
    assert outcome(killed) == outcome(quiet)
    assert not list(killed.glob("*/*.partial"))
    assert set(os.listdir(cache)) == programs
