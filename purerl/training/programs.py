"""The compiled programs that were used last. Older ones are let go.

`jax.jit` on a function of this package would keep every program for the life of the process, and
a notebook that tries a few hundred configs would run out of memory maps.
"""

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import jax

from purerl.core.config import Config
from purerl.fast.switch import mode

P = ParamSpec("P")
T = TypeVar("T")

# A run uses about six, so this is the last dozen or more configs.
_KEPT = 96


def kept(make: Callable[..., T]) -> Callable[..., T]:
    """`functools.lru_cache`, in the one store of programs. A config's objects and files count."""

    @functools.wraps(make)
    def recall(*arguments: Any) -> T:
        return _recall(make, arguments, _structures(arguments), mode())

    return recall


class Program(Generic[P, T]):
    """A function with a `jax.jit` of its own for each config and set of static arguments."""

    def __init__(self, function: Callable[P, T], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self._function, self._options = function, options
        static = options.get("static_argnums", ())
        self._static = (static,) if isinstance(static, int) else static

    def __call__(self, *arguments: P.args, **_: P.kwargs) -> T:
        return self.for_arguments(*arguments)(*arguments)

    def eval_shape(self, *arguments: Any) -> Any:
        with jax.disable_jit(False):  # Otherwise every loop would be unrolled.
            return self.for_arguments(*arguments).eval_shape(*arguments)

    def trace(self, *arguments: Any) -> jax.stages.Traced:
        with jax.disable_jit(False):
            return self.for_arguments(*arguments).trace(*arguments)

    def lower(self, *arguments: Any) -> jax.stages.Lowered:
        return self.trace(*arguments).lower()

    def for_arguments(self, *arguments: Any) -> Any:
        """The jitted function, for a caller that would not look it up at each call."""
        static = tuple(arguments[index] for index in self._static)
        return _recall(Program._jit, (self,), static, _structures(arguments), mode())

    def _jit(self) -> Any:
        # JAX keeps what it compiles for as long as the function lives, so each gets its own.
        @functools.wraps(self._function)
        def own(*arguments: Any) -> T:
            return self._function(*arguments)  # type: ignore[call-arg]

        return jax.jit(own, **self._options)


def program(**options: Any) -> Callable[[Callable[P, T]], Program[P, T]]:
    """`partial(jax.jit, **options)`, for a function that is called with positional arguments."""
    return lambda function: Program(function, options)


def _structures(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(jax.tree.structure(x) for x in arguments if isinstance(x, Config))


@functools.lru_cache(maxsize=_KEPT)
def _recall(make: Callable[..., Any], arguments: tuple[Any, ...], *key: Any) -> Any:
    return make(*arguments)
