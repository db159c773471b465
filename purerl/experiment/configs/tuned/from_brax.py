"""The arguments of Brax's PPO, as fields of ours. The defaults are those of Brax 0.14."""

import math
from collections.abc import Mapping
from typing import Any

from purerl.experiment.configs.tuned.settings import Settings

_SAME = {
    "learning_rate": ("learning_rate", 1e-4),
    "entropy_cost": ("entropy_coef", 1e-4),
    "discounting": ("gamma", 0.9),
    "gae_lambda": ("gae_lambda", 0.95),
    "num_envs": ("num_envs", 1),
    "num_minibatches": ("num_minibatches", 16),
    "num_updates_per_batch": ("num_epochs", 2),
    "clipping_epsilon": ("clip_ratio", 0.3),
    "normalize_observations": ("normalize_obs", False),
    "max_grad_norm": ("max_grad_norm", None),
    "network_factory.policy_hidden_layer_sizes": ("hidden_sizes", [32] * 4),
    "network_factory.value_hidden_layer_sizes": ("critic_hidden_sizes", [256] * 5),
}
# Brax reuses each environment's first state, and resets now and then to make up for that.
_BOOKKEEPING = "num_evals", "num_eval_envs", "num_resets_per_eval"


def from_brax(nested: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The fields, and a note on each setting that has no equal."""
    settings = Settings(nested)
    fields = {ours: settings.take(theirs, default) for theirs, (ours, default) in _SAME.items()}
    options = {name: settings.need(name) for name in ("episode_length", "action_repeat")}
    repeats, unroll = options["action_repeat"], settings.take("unroll_length", 10)
    unrolls = settings.take("batch_size", 32) * fields["num_minibatches"] / fields["num_envs"]
    fields |= {
        "env_options": options,
        "total_timesteps": settings.need("num_timesteps") // repeats,
        "num_steps": unroll * math.ceil(unrolls),
        "gamma": fields["gamma"] ** (1 / repeats),  # Ours goes by the simulator's steps.
        "value_coef": settings.take("vf_loss_coefficient", 0.5) / 2,
        "activation": "swish",
        "deviation_form": "state",
        "initial_deviation": math.log(2),
        "squash_actions": True,
    }
    groups = {
        role: settings.take(f"network_factory.{theirs}_obs_key", "state")
        for role, theirs in (("actor", "policy"), ("critic", "value"))
    }
    fields["obs_groups"] = groups if settings.take("has_groups") else {}

    if unrolls > 1:
        settings.note("unroll_length", unroll, f"advantages span all {fields['num_steps']} steps")
    scale = settings.take("reward_scaling", 1)
    fields["normalize_value"] = scale != 1
    if scale != 1:
        settings.note("reward_scaling", scale, "the critic learns standardised returns")
    if fields["max_grad_norm"] is not None:
        settings.note("max_grad_norm", fields["max_grad_norm"], "each network is clipped by itself")
    return fields, settings.notes({}, _BOOKKEEPING)
