import copy

import pytest

import purerl
from purerl.cli.main import main
from purerl.envs.hosts import mjlab
from tests.envs.hosts import doubles

MODEL = {"class_name": "MLPModel", "activation": "elu", "obs_normalization": True, "cnn_cfg": None}
GAUSSIAN = {"class_name": "GaussianDistribution", "init_std": 0.5, "std_type": "scalar"}
SETTINGS = {
    **{"num_envs": 8, "num_steps_per_env": 4, "max_iterations": 3, "seed": 42, "clip_actions": 1.0},
    "obs_groups": {"actor": ("actor",), "critic": ("actor",)},
    "actor": MODEL | {"hidden_dims": (8, 4), "distribution_cfg": GAUSSIAN},
    "critic": MODEL | {"hidden_dims": (6,)},
    "algorithm": {
        **{"num_learning_epochs": 3, "num_mini_batches": 2, "learning_rate": 5e-4, "gamma": 0.98},
        **{"lam": 0.9, "entropy_coef": 0.02, "value_loss_coef": 2.0, "max_grad_norm": 1.5},
        **{"clip_param": 0.3, "use_clipped_value_loss": True, "optimizer": "adam"},
        **{"schedule": "adaptive", "desired_kl": 0.008, "rnd_cfg": None},
    },
}


@pytest.fixture
def settings(monkeypatch):
    own = copy.deepcopy(SETTINGS)
    monkeypatch.setattr(mjlab, "tuned_settings", lambda name: own)
    return own


@pytest.mark.filterwarnings("error")
def test_each_setting_has_its_field(settings):
    assert purerl.tuned_config("mjlab/Double") == purerl.PPOConfig(
        env="mjlab/Double",
        env_options={"action_bounds": 1.0, "stagger_episodes": True},
        **{"num_envs": 8, "num_steps": 4, "total_timesteps": 96, "num_epochs": 3, "gamma": 0.98},
        **{"num_minibatches": 2, "learning_rate": 5e-4, "gae_lambda": 0.9, "entropy_coef": 0.02},
        **{"value_coef": 2.0, "max_grad_norm": 1.5, "clip_ratio": 0.3, "clip_value": 0.3},
        **{"desired_kl": 0.008, "adapt_rate_by": "minibatch", "normalize_value": False},
        **{"hidden_sizes": (8, 4), "critic_hidden_sizes": (6,), "activation": "elu"},
        **{"initial_deviation": 0.5, "deviation_form": "plain", "initialization": "uniform"},
        obs_groups={"actor": ["actor"], "critic": ["actor"]},
    )


def test_a_setting_with_no_equal_is_named_even_if_it_is_new(settings):
    settings["algorithm"] |= {"optimizer": "muon", "warp_drive": 9}
    settings["algorithm"]["symmetry_cfg"] = {"use_mirror_loss": True}
    settings["critic"]["activation"] = "tanh"
    with pytest.warns(UserWarning, match="no equal") as caught:
        purerl.tuned_config("mjlab/Double")
    named = [line.split()[0] for line in str(caught[0].message).splitlines()[1:]]
    expected = [
        "critic.activation",
        *(f"algorithm.{x}" for x in ("symmetry_cfg", "optimizer", "warp_drive")),
    ]
    assert named == expected


def test_a_model_of_the_tasks_own_and_another_suite_are_refused(settings):
    settings["actor"]["class_name"] = "mine:Model"
    with pytest.raises(ValueError, match=r"actor\.class_name is 'mine:Model'"):
        purerl.tuned_config("mjlab/Double")
    with pytest.raises(ValueError, match="isaaclab, mjlab, playground"):
        purerl.tuned_config("brax/ant")


@pytest.mark.slow
def test_the_command_trains_with_them_and_takes_flags(settings, monkeypatch, tmp_path):
    doubles.install_mjlab(monkeypatch)
    main(["train", "tuned", "--env", "mjlab/Double", "--num-envs", "4", "--out", str(tmp_path)])
    cfg = purerl.load(tmp_path)[0]
    assert (cfg.num_envs, cfg.clip_value) == (4, 0.3)
