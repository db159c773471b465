"""Noticing a method of a user's config that looks like a hook, and that nothing calls."""

import functools
import inspect
from typing import Any

_HOOKS = "loss", "actor_loss", "critic_loss", "policy_loss", "value_loss", "judge", "reward"


def watch_hooks(cls: type) -> None:
    """Has each of the user's note that it was called."""
    for name in _HOOKS:
        method = inspect.getattr_static(cls, name, None)
        if inspect.isfunction(method) and not _is_ours(method):
            setattr(cls, name, _watched(getattr(method, "unwatched", method)))


def check_hooks_were_called(cfg: Any) -> None:
    """Call it once an update has been traced."""
    # An algorithm of the user's own may keep a helper of any other name for some of its settings.
    for name in _HOOKS if _is_ours(type(cfg).build) else ["loss"]:
        method = inspect.getattr_static(type(cfg), name, None)
        if not getattr(method, "was_called", True):
            raise ValueError(
                f"{type(cfg).__name__} has a method {name}, which its algorithm never calls. PPO "
                "and A2C call loss, and GAIL and AMP also judge and reward; to change another "
                "algorithm, override build."
            )


def _watched(method: Any) -> Any:
    @functools.wraps(method)
    def watched(*arguments: Any, **named: Any) -> Any:
        vars(watched)["was_called"] = True
        return method(*arguments, **named)

    vars(watched).update(unwatched=method, was_called=False)
    return watched


def _is_ours(function: Any) -> bool:
    return str(function.__module__).startswith("purerl.")
