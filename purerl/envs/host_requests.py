"""Asking for a simulator outside JAX."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax

from purerl.adapters.gpu_memory import GPU_SUITES
from purerl.core import checks
from purerl.core.fingerprint import file_stamps, fingerprint, named_files
from purerl.core.static import Static
from purerl.envs.checked_host import CheckedHost
from purerl.envs.generators import GlobalGenerators
from purerl.envs.host_ids import adapted, suite_of
from purerl.envs.ids import registration_of
from purerl.envs.plain_copies import plain_copy

_TRACED = (
    "env is a simulator outside JAX, which cannot be traced; call this without jax.jit or "
    "jax.vmap. Acting and updating are still compiled, and train_seeds runs seeds in turn."
)


class Contents(NamedTuple):
    """What an id and its options stand for. The folders are apart, since logs grow in them."""

    settings: Any
    folders: Any


class Request:
    """An id or a user's object, with its options."""

    def __init__(self, id: Any, options: Mapping[str, Any], num_envs: int) -> None:
        if checks.is_traced(dict(options)):
            raise ValueError(_TRACED)
        if "num_envs" in options:
            raise ValueError("env_options has num_envs; set the config's own num_envs instead.")
        self.id, self.options, self.num_envs = id, dict(options), num_envs
        self.is_id = isinstance(id, str)
        self.may_fill_gpu = self.is_id and suite_of(id) in GPU_SUITES
        self.key = Static((id, options, num_envs if self.is_id else None, jax.enable_x64.value))

    def contents(self) -> Contents:
        if self.may_fill_gpu:  # Their options are plain values, and name no files.
            return Contents(None, None)
        made_of = self.options, registration_of(self.id)
        files = named_files(made_of)
        return Contents((fingerprint(made_of), file_stamps(files)), file_stamps(made_of))

    def open(self) -> CheckedHost:
        """An id is launched anew. An object is wrapped, as it is now."""
        if not self.is_id:
            return CheckedHost(adapted(self.id, self.options))
        # So that what one launch draws, such as a maze, does not depend on the launches before it.
        with GlobalGenerators(), contextlib.ExitStack() as on_failure:
            env = adapted(self.id, self.options | {"num_envs": self.num_envs})
            on_failure.callback(env.close)
            host = CheckedHost(env)
            on_failure.pop_all()
        return host

    def open_copy(self) -> CheckedHost | None:
        """Of an object that can be copied."""
        copy = plain_copy(self.id)
        return None if copy is None else CheckedHost(adapted(copy, self.options))

    def __str__(self) -> str:
        return repr(self.id) if self.is_id else f"an object of class {type(self.id).__name__}"


def check_not_traced(arguments: Any) -> None:
    # The new array is a tracer inside any jit, even one that closes over its arguments.
    if checks.is_traced((arguments, jax.device_put(0))):
        raise ValueError(_TRACED)
