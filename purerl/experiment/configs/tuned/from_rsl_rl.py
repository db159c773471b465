"""The settings of rsl_rl's `OnPolicyRunner`, with the task's `num_envs`, as fields of PPO."""

from collections.abc import Mapping
from typing import Any

from purerl.experiment.configs.tuned.settings import Settings

_SAME = {
    "num_learning_epochs": "num_epochs",
    "num_mini_batches": "num_minibatches",
    "learning_rate": "learning_rate",
    "gamma": "gamma",
    "lam": "gae_lambda",
    "entropy_coef": "entropy_coef",
    "value_loss_coef": "value_coef",
    "max_grad_norm": "max_grad_norm",
    "clip_param": "clip_ratio",
}
_OF_BOTH = {"activation": ("activation", "elu"), "obs_normalization": ("normalize_obs", False)}
_MODELS = "MLPModel", "RNNModel", "CNNModel"
_BY_STATE = "HeteroscedasticGaussianDistribution"
_CLASSES = {
    "class_name": ("OnPolicyRunner",),
    "algorithm.class_name": ("PPO",),
    "policy.class_name": ("ActorCritic",),
    "actor.class_name": _MODELS,
    "critic.class_name": _MODELS,
    "actor.distribution_cfg.class_name": ("GaussianDistribution", _BY_STATE),
}
_NEUTRAL = {
    **dict.fromkeys(("normalize_advantage_per_mini_batch", "state_dependent_std"), False),
    **dict.fromkeys(("padding", "norm", "global_pool"), "none"),
    **{
        "optimizer": "adam",
        "std_range": [1e-6, 1e6],
        "learn_std": True,
        "noise_std_type": "scalar",
    },
    **{"dilation": 1, "max_pool": False, "flatten": True, "resume": False},
}
_BOOKKEEPING = (
    *("seed", "device", "check_for_nan", "torch_compile_mode", "save_interval", "store_code_state"),
    *("experiment_name", "run_name", "logger", "neptune_project", "wandb_project", "wandb_tags"),
    *("load_run", "load_checkpoint", "upload_model"),
)
_ROLES = "actor", "critic"


def from_rsl_rl(nested: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The fields, and a note on each setting that has no equal."""
    settings = Settings(_with_models(nested))
    classes = {name: settings.take(name, known[0]) for name, known in _CLASSES.items()}
    for name, found in classes.items():
        if found not in _CLASSES[name]:
            raise ValueError(
                f"{name} is {found!r}, which is not rsl_rl's own PPO. Write it for purerl, with "
                "`networks` for a model, or with DistillConfig for a student."
            )

    fields = {ours: settings.need(f"algorithm.{theirs}") for theirs, ours in _SAME.items()}
    fields |= {
        "num_envs": settings.need("num_envs"),
        "num_steps": settings.need("num_steps_per_env"),
    }
    steps = settings.need("max_iterations") * fields["num_envs"] * fields["num_steps"]
    fields |= {"total_timesteps": steps, "normalize_value": False, "initialization": "uniform"}
    if settings.take("algorithm.use_clipped_value_loss"):
        fields["clip_value"] = fields["clip_ratio"]
    desired_kl = settings.take("algorithm.desired_kl")
    if settings.take("algorithm.schedule") == "adaptive":
        fields |= {"desired_kl": desired_kl, "adapt_rate_by": "minibatch"}
    if settings.take("algorithm.use_mixed_precision"):
        fields["compute_dtype"] = "bfloat16"
    fields["obs_groups"] = {
        role: names for role in _ROLES if (names := settings.take(f"obs_groups.{role}"))
    }
    fields |= _networks(settings, classes)
    fields |= _actions(settings, classes["actor.distribution_cfg.class_name"] == _BY_STATE)
    _extensions(settings)
    return fields, settings.notes(_NEUTRAL, _BOOKKEEPING)


def _with_models(nested: Mapping[str, Any]) -> dict[str, Any]:
    """Before rsl_rl 4, one `policy` held what `actor` and `critic` now do."""
    settings = dict(nested)
    if not (policy := dict(settings.pop("policy", None) or {})) or settings.get("actor"):
        return settings
    activation, is_normalized = (
        policy.pop("activation"),
        settings.pop("empirical_normalization", {}),
    )
    for role in _ROLES:
        own = policy.pop(f"{role}_obs_normalization", {})
        settings[role] = {
            "hidden_dims": policy.pop(f"{role}_hidden_dims"),
            "activation": activation,
            "obs_normalization": is_normalized if own == {} else own,
        }
    settings["actor"]["distribution_cfg"] = {
        "init_std": policy.pop("init_noise_std"),
        "std_type": policy.pop("noise_std_type", "scalar"),
    }
    return settings | {"policy": policy}


def _networks(settings: Settings, classes: Mapping[str, str]) -> dict[str, Any]:
    fields = {
        "hidden_sizes": settings.need("actor.hidden_dims"),
        "critic_hidden_sizes": settings.need("critic.hidden_dims"),
    }
    for theirs, (ours, default) in _OF_BOTH.items():
        fields[ours] = settings.take(f"actor.{theirs}", default)
        if (other := settings.take(f"critic.{theirs}", default)) != fields[ours]:
            settings.note(
                f"critic.{theirs}", other, f"the critic has the actor's, {fields[ours]!r}"
            )

    for role in _ROLES:
        kind, size, layers = (
            settings.take(f"{role}.rnn_{x}") for x in ("type", "hidden_dim", "num_layers")
        )
        if classes[f"{role}.class_name"] == "RNNModel":
            fields = {"recurrent": kind, "memory_size": size} | fields
            instead = "the actor and the critic share one recurrent layer, on the actor's groups"
            settings.note(f"{role}.rnn_num_layers", layers, instead)
    is_shared = settings.take("algorithm.share_cnn_encoders", False)
    if classes["actor.class_name"] == "CNNModel":
        channels, *others = (
            settings.need(f"actor.cnn_cfg.{x}")
            for x in ("output_channels", "kernel_size", "stride")
        )
        others = [x if isinstance(x, list) else [x] * len(channels) for x in others]
        fields |= {"conv_layers": list(zip(channels, *others, strict=True)), "image_layout": "chw"}
        if (own := settings.take("actor.cnn_cfg.activation", "elu")) != fields["activation"]:
            settings.note("actor.cnn_cfg.activation", own, "the encoder has the actor's")
        if not is_shared:
            settings.note(
                "algorithm.share_cnn_encoders", False, "the critic also trains the actor's"
            )
    return fields | {"activation": fields["activation"].replace("lrelu", "leaky_relu")}


def _actions(settings: Settings, is_by_state: bool) -> dict[str, Any]:
    options = {"stagger_episodes": settings.take("init_at_random_ep_len", True)}
    deviation = settings.take("actor.distribution_cfg.init_std", 1.0)
    form = settings.take("actor.distribution_cfg.std_type", "scalar")
    if is_by_state:
        settings.note("actor.distribution_cfg.std_type", form, "each state's is a softplus")
    if (bound := settings.take("clip_actions")) is not None:
        options["action_bounds"], deviation = bound, deviation / bound
        if bound != 1:
            settings.note("clip_actions", bound, "action_bounds also scales the actor's output")
    return {
        "env_options": options,
        "initial_deviation": None if deviation == 1 else deviation,
        "deviation_form": "state" if is_by_state else {"scalar": "plain"}.get(form, form),
    }


def _extensions(settings: Settings) -> None:
    symmetry = settings.take_all("algorithm.symmetry_cfg")
    if symmetry.get("use_data_augmentation") or symmetry.get("use_mirror_loss"):
        instead = "its function is in torch, so symmetry is off; give the maps as `mirror`"
        settings.note("algorithm.symmetry_cfg", symmetry, instead)
    if rnd := settings.take_all("algorithm.rnd_cfg"):
        settings.note(
            "algorithm.rnd_cfg", rnd, "ours has another scale, so it is off; set rnd_coef"
        )
