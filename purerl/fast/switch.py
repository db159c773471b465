"""The one switch for the speed tricks. Each of them asks here, and has a plain form."""

import contextlib
from collections.abc import Iterator

import jax

from purerl.core import checks

_ALL, _THOSE_THAT_DRAW, _NONE = range(3)

# A context of JAX's own, so that no `jax.jit` reuses a program that was traced with other tricks.
_tricks = jax.make_user_context(_ALL)


@contextlib.contextmanager
def debugging(*, jit: bool = False, same_draws: bool = False) -> Iterator[None]:
    """Within a `with`, purerl uses none of its speed tricks, and JAX compiles nothing.

    It holds in every thread. Training is then slower by orders of magnitude, so keep it short.

    Args:
        jit: Go on compiling, and only leave out the tricks.
        same_draws: Keep the quicker random keys and shuffling. A seed then gives the run that it
            gives outside, to rounding.
    """
    jit, same_draws = checks.flag("jit", jit), checks.flag("same_draws", same_draws)
    before = _tricks.get_global(), jax.config.values["jax_disable_jit"]
    _tricks.set_global(_THOSE_THAT_DRAW if same_draws else _NONE)
    jax.config.update("jax_disable_jit", not jit)
    try:
        yield
    finally:
        _tricks.set_global(before[0])
        jax.config.update("jax_disable_jit", before[1])


def uses_tricks() -> bool:
    return _tricks.value == _ALL


def uses_cpu_tricks() -> bool:
    return uses_tricks() and _is_on_cpu()


def uses_accelerator_tricks() -> bool:
    """There each kernel costs a launch, and each test of a value a wait for the host."""
    return uses_tricks() and not _is_on_cpu()


def uses_quick_draws() -> bool:
    """These tricks alone change a seed's results by more than rounding."""
    return _tricks.value != _NONE


def is_eager() -> bool:
    return bool(jax.config.jax_disable_jit)  # type: ignore[attr-defined]


def mode() -> tuple[int, bool, bool, bool]:
    """All that makes one compiled program differ from another with the same arguments."""
    return _tricks.value, jax.debug_nans.value, is_eager(), _is_on_cpu()


def _is_on_cpu() -> bool:
    return jax.default_backend() == "cpu"
