"""Noticing a method of a user's config that looks like a hook, and that nothing calls."""

import functools
import inspect
from typing import Any

_HOOKS = "loss", "actor_loss", "critic_loss", "policy_loss", "value_loss", "judge", "reward"


def watch_hooks(cls: type) -> None:
    """Has each of the user's note that it was called."""
    for name in _HOOKS:
        method = inspect.getattr_static(cls, name, None)
        function = getattr(method, "__func__", method)
        if inspect.isfunction(function) and not _is_ours(function):
            watched = _watched(getattr(function, "unwatched", function))
            setattr(cls, name, watched if function is method else type(method)(watched))


def check_hooks_were_called(cfg: Any) -> None:
    """Call it once an update has been traced."""
    # An algorithm of the user's own may keep a helper of any other name for some of its settings.
    for name in _HOOKS if _is_ours(type(cfg).build) else ["loss"]:
        method = inspect.getattr_static(type(cfg), name, None)
        was_called = getattr(getattr(method, "__func__", method), "was_called", True)
        if not was_called and not _is_a_helper(type(cfg), name):
            raise ValueError(
                f"{type(cfg).__name__} has a method {name}, which its algorithm never calls. PPO "
                "and A2C call loss, and GAIL and AMP also judge and reward; to change another "
                "algorithm, override build."
            )


def _is_a_helper(cls: type, name: str) -> bool:
    """Whether another of the user's methods names it, perhaps for other settings."""
    members = ((own, x) for ancestor in cls.__mro__ for own, x in vars(ancestor).items())
    others = [inspect.unwrap(x) for own, x in members if own != name and inspect.isfunction(x)]
    return name != "loss" and any(name in x.__code__.co_names for x in others if not _is_ours(x))


def _watched(method: Any) -> Any:
    @functools.wraps(method)
    def watched(*arguments: Any, **named: Any) -> Any:
        vars(watched)["was_called"] = True
        return method(*arguments, **named)

    vars(watched).update(unwatched=method, was_called=False)
    return watched


def _is_ours(function: Any) -> bool:
    return str(function.__module__).startswith("purerl.")
