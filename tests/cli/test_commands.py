import json
import re
import subprocess
import sys
from pathlib import Path

import chex
import numpy as np
import pytest

import purerl
from purerl.cli import train_command
from purerl.cli.default_folders import last_folder, new_folder
from purerl.cli.main import main

SMALL = "--total-timesteps 256 --num-envs 4 --num-steps 16 --hidden-sizes 8"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(line):
        capsys.readouterr()
        main(line.split())
        return capsys.readouterr().out

    return command


def test_help_does_not_load_jax():
    arguments = [sys.executable, "-X", "importtime", "-m", "purerl", "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "sweep" in done.stdout
    assert not re.search(r"\b(jax|numpy)\b", done.stderr)


def test_every_field_has_a_flag_with_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        command("train --help")
    text = " ".join(capsys.readouterr().out.split())
    assert "--gamma VALUE The discount. [0.99]" in text
    assert "--policy-delay VALUE The critics' gradient steps" in text
    assert not re.search(r"(VALUE|BOOL\]) (\[|--)", text.partition("config fields")[2])


def test_flags_reach_the_config(command, monkeypatch):
    def run(*arguments, **options):
        raise LookupError(arguments, options)

    monkeypatch.setattr(train_command, "run", run)
    with pytest.raises(LookupError) as raised:
        command(
            "train SAC --env gymnax/Pendulum-v1 --total_timesteps 1e6 --target-entropy -1e-1 "
            "--hidden-sizes 32 16 --no-normalize-obs --prioritized --env-options.g=3.7 "
            "--schedules.learning_rate cosine --seed 5 --seeds 2 --checkpoint-every 5e4"
        )
    (cfg, folder, seeds), options = raised.value.args
    assert (folder, seeds, options["checkpoint_every"]) == (
        Path("runs/sac-pendulum-v1"),
        [5, 6],
        5e4,
    )
    assert cfg == purerl.SACConfig(
        env="gymnax/Pendulum-v1",
        total_timesteps=10**6,
        target_entropy=-0.1,
        hidden_sizes=(32, 16),
        normalize_obs=False,
        prioritized=True,
        env_options={"g": 3.7},
        schedules={"learning_rate": purerl.CosineSchedule()},
    )


def test_a_run_in_which_no_episode_ends_says_why_it_has_no_return(command):
    printed = command(f"train ppo --env gymnax/Pendulum-v1 {SMALL}")
    assert "episode_return nan\nNo episode has ended" in printed


def test_train_resume_warm_start_eval_plot_and_sweep(command):
    printed = command(f"train ppo-cartpole {SMALL} --seed 3 --seeds 2")
    assert re.fullmatch(
        r"(seed [34]: episode_return [\d.]+\n){2}Saved in runs/ppo-cartpole\n", printed
    )
    assert command("train runs/ppo-cartpole --resume") == printed

    warm = f"train ppo-cartpole {SMALL} --seed 3 --seeds 2 --checkpoint runs/ppo-cartpole"
    assert "runs/ppo-cartpole-2" in command(f"{warm} --learning-rate 0")
    chex.assert_trees_all_equal(*(purerl.load(x, 4)[1].params for x in Path("runs").iterdir()))
    assert json.loads(Path("runs/ppo-cartpole-2/run.json").read_text())["warm_start"]

    assert re.match(r"seed 3 at 256 steps: return \d.*\nseed 4", command("eval runs/ppo-cartpole"))
    assert command("eval runs/ppo-cartpole --best") == command("eval runs/ppo-cartpole/best")
    assert command("render runs/ppo-cartpole --max-steps 2") == "Saved episode.gif\n"
    assert Path("episode.gif").read_bytes().startswith(b"GIF")
    assert command("render runs/ppo-cartpole --max-steps 2") == "Saved episode-2.gif\n"
    Path("curves.png").write_text("mine")
    assert command("plot runs") == "Saved curves-2.png\n"
    assert Path("curves.png").read_text() == "mine"
    command("plot runs --out curves.svg")
    assert "learning_rate=0.0, warm_start=True (2 seeds)" in Path("curves.svg").read_text()

    grid = "seeds: 2\ngrid:\n  gamma: [0.5, 9e-1]\n"
    Path("discounts.yaml").write_text(Path("runs/ppo-cartpole/config.yaml").read_text() + grid)
    assert "The best config" in command("sweep discounts.yaml")
    assert len(list(Path("runs/discounts").glob("gamma=*/metrics.csv"))) == 2


def test_resume_says_when_it_has_nothing_to_go_on_with(command, capsys):
    main(f"train ppo-cartpole {SMALL} --out first --resume".split())
    assert "first has no checkpoint, so the run starts from step 0" in capsys.readouterr().err
    main(["train", "first/config.yaml", "--anyway"])
    assert "first has already trained 256 steps" in capsys.readouterr().err
    assert not Path("runs").exists()


def test_a_checkpoint_of_another_activation_is_named(command, capsys, monkeypatch):
    command(f"train ppo-cartpole {SMALL} --out first")
    monkeypatch.setattr(train_command, "run", lambda *_, **__: sys.exit(3))
    with pytest.raises(SystemExit, match="3"):
        command(f"train ppo-cartpole {SMALL} --checkpoint first --activation elu")
    assert "activation was tanh and is now elu" in capsys.readouterr().err


def test_default_folders_follow_the_highest_and_are_reserved_at_once(command):
    Path("runs/ppo-3").mkdir(parents=True)
    assert last_folder("ppo") == Path("runs/ppo-3")
    with new_folder("ppo") as first, new_folder("ppo") as second:
        assert (first.name, second.name) == ("ppo-4", "ppo-5")


def test_list(command):
    printed = command("list")
    assert all(name in printed for name in ("sac-pendulum", "td3", "brax/ant", "gymnax/Acrobot-v1"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean train?"),
        ("train", "required"),
        ("train ppo-cartpol", "Did you mean 'ppo-cartpole'?"),
        ("train ppo", "--env"),
        ("train mappo", "Did you mean 'mappo-smax'?"),
        ("train confgs/mine.yml", "Did you mean configs/mine.yaml?"),
        ("train configs/mine.yaml", "configs/mine.yaml: gamma is 2"),
        ("train ppo-cartpole --learning-rat 1", "Did you mean --learning-rate?"),
        ("train ppo-cartpole --tau 0.1", "PPOConfig has no field 'tau'"),
        ("train ppo-cartpole --gamma high", "gamma is 'high'"),
        ("train ppo-cartpole --hidden-sizes [64", "--hidden-sizes, line 1"),
        ("train ppo-cartpole --activation rleu", "Did you mean 'relu'?"),
        ("train ppo-cartpole --env gymnax/Cartpole", "Did you mean 'CartPole-v1'?"),
        ("train ppo-cartpole --env Acrobot-v1", "Did you mean 'gymnax/Acrobot-v1'?"),
        ("train ppo-cartpole --learning-rate.actr 1", "Did you mean 'actor'?"),
        ("train ppo-cartpole --seeds 0", "--seeds is 0"),
        ("train ppo-cartpole --out configs", "configs exists and is not a run"),
        ("train ppo-cartpole --checkpoint config", "Did you mean configs?"),
        ("eval configs", "not a run folder"),
        ("plot config", "Did you mean configs?"),
        ("sweep configs/mine.yaml", "no grid"),
    ],
)
def test_a_mistake_gets_one_short_line(command, capsys, line, message):
    Path("configs").mkdir()
    Path("configs/mine.yaml").write_text("preset: ppo-cartpole\ngamma: 2\n")
    with pytest.raises(SystemExit, match="1"):
        command(line)
    (said,) = capsys.readouterr().err.splitlines()
    assert message in said
    assert len(said) < 250
    assert not list(Path("runs").glob("*"))


def test_a_count_in_a_flag_is_not_misread(command, capsys):
    with pytest.raises(SystemExit, match="1"):
        command("train ppo-cartpole --checkpoint-every 50.000")
    assert "--checkpoint-every: it is '50.000', which is ambiguous" in capsys.readouterr().err


@pytest.mark.slow
def test_a_cloned_policy_is_a_checkpoint_for_ppo(command):
    np.savez("shown.npz", obs=np.zeros((2, 4)), action=np.ones(2, int))
    common = f"--env gymnax/CartPole-v1 {SMALL}"
    command(f"train bc {common} --demonstrations shown.npz --out cloned")
    command(f"train ppo {common} --learning-rate 0 --checkpoint cloned --out tuned")
    chex.assert_trees_all_equal(*(purerl.load(x)[1].params["actor"] for x in ("cloned", "tuned")))


def test_the_driving_grid_has_48_points_and_takes_flags(command, monkeypatch):
    def sweep(cfg, grid, **options):
        raise LookupError(cfg, grid, options)

    monkeypatch.setattr("purerl.cli.sweep_command.sweep", sweep)
    file = Path(__file__).parents[2] / "examples/shail_grid.yaml"
    with pytest.raises(LookupError) as raised:
        main(["sweep", str(file), "--total-timesteps", "3600", "--env-options.scene-seed", "7"])
    cfg, grid, options = raised.value.args
    assert (cfg.total_timesteps, grid["env_options.scene_seed"]) == (3600, [7])
    assert np.prod([len(values) for values in grid.values()]) == 48
    assert (options["metric"], options["direction"]) == ("env/final/collided", "min")
