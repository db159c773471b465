"""One wrapper for flax's linen and nnx modules: parameters, statistics, a key, and an ensemble."""

import contextvars
import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util

from purerl.core import checks
from purerl.fast.vmap_rules import BATCH
from purerl.networks.encoders import BeforeMemory, RecurrentEncoder
from purerl.ops.shards import SHARDS, shard_count

STATISTICS = "statistics_"
"""The entry of a network's parameters that no gradient moves, such as running means."""

Params = dict[str, Any]

# The arguments by which modules ask for their mode, and what each is in training.
_MODES = {"train": True, "training": True, "is_training": True}
_MODES |= {"deterministic": False, "use_running_average": False}

_axes: contextvars.ContextVar[tuple[str, ...]] = contextvars.ContextVar("axes", default=())


class Network:
    """A module, which is called on one sample.

    A recurrent one takes its memory as a first input, and returns `memory, output`.

    Attributes:
        ensemble: How many copies stand on a first axis of its parameters and its output. None is
            one, with no such axis.
        has_training_mode: Whether it behaves otherwise in a gradient step, as dropout does.
        constrain: A linen module's method `weights -> weights`, if it has one, for all copies.
    """

    def __init__(self, role: str, module: Any, ensemble: int | None = None) -> None:
        self.role, self.module, self.ensemble = role, module, ensemble
        self._flax = (_Linen if isinstance(module, nn.Module) else _Nnx)(role, module)
        self.is_recurrent = hasattr(self._flax.example, "initialize_carry")
        self.has_training_mode = self._flax.has_training_mode
        own = getattr(module, "constrain", None) if isinstance(module, nn.Module) else None
        self._constrain = own
        self.constrain = jax.vmap(own) if own and ensemble else own

    def init(self, key: jax.Array, *inputs: Any) -> tuple[Any, Params]:
        """One copy's output for these inputs, and the parameters. No memory goes in or out."""
        if self.ensemble is None:
            return self._init(key, 0, inputs)
        copies = jax.random.split(key, self.ensemble), jnp.arange(self.ensemble)
        outputs, params = jax.lax.map(lambda copy: self._init(copy[0], copy[1], inputs), copies)
        return jax.tree.map(lambda x: x[0], outputs), params

    def first_memory(self, x: Any) -> Any:
        """What it remembers as an episode begins, for inputs shaped like `x`."""
        memory = self._flax.first_memory(jax.tree.map(jnp.shape, x))
        return memory if self.ensemble is None else _repeated(memory, self.ensemble)

    def __call__(self, params: Params, *inputs: Any) -> Any:
        """Its output outside training."""
        return self._for_each_copy(self._flax.evaluate, params, (), inputs)

    def first(self, params: Params, *inputs: Any) -> Any:
        """The same, of an ensemble's first copy alone."""
        own = params if self.ensemble is None else jax.tree.map(lambda x: x[0], params)
        return self._flax.evaluate(own, *inputs)

    def train(
        self, params: Params, key: jax.Array, axes: tuple[str, ...], *inputs: Any
    ) -> tuple[Any, Params]:
        """Its output in training mode, and `params` with new statistics over the named `axes`."""
        keys = key if self.ensemble is None else jax.random.split(key, self.ensemble)
        token = _axes.set(axes)
        try:
            output, statistics = self._for_each_copy(self._flax.train, params, (keys,), inputs)
        finally:
            _axes.reset(token)
        return output, params | {STATISTICS: statistics} if statistics else params

    def _for_each_copy(self, call: Callable[..., Any], params: Any, keys: Any, inputs: Any) -> Any:
        if self.ensemble is None:
            return call(params, *keys, *inputs)
        memory, shared = inputs[: self.is_recurrent], inputs[self.is_recurrent :]
        # Shared inputs would have XLA transpose between the first layer and the second.
        return jax.vmap(call)(params, *keys, *memory, *_repeated(shared, self.ensemble))

    def _init(self, key: jax.Array, copy: Any, inputs: tuple[Any, ...]) -> tuple[Any, Params]:
        shapes = [jax.tree.map(jnp.shape, x) for x in inputs]
        try:
            memory = [self._flax.first_memory(shapes[0])] if self.is_recurrent else []
            output, params = self._flax.init(key, copy, *memory, *inputs)
        except Exception as error:
            given = "one observation" + " and one action" * (len(inputs) - 1)
            error.add_note(
                f"networks[{self.role!r}] is called on {given} with no batch axis: "
                f"{', '.join(map(str, shapes))}."
            )
            raise
        if self._constrain:
            params = with_weights(params, self._constrain(weights_of(params)))
        if not memory:
            return output, params
        if not (isinstance(output, tuple) and _form(output[:-1]) == _form((*memory,))):
            raise ValueError(
                f"networks[{self.role!r}] has initialize_carry, so it must return `memory, output`"
                f", with a memory like the first, which is {_form(memory[0])}."
            )
        return output[1], params


def batch_axes() -> tuple[str, ...]:
    """The named axes of a gradient step's samples, on all of the run's devices."""
    return (BATCH, SHARDS) if shard_count() > 1 else (BATCH,)


def batch_mean(x: Any) -> Any:
    """In a module that is in training mode: the mean of `x` over all samples, on all devices."""
    return jax.lax.pmean(x, _axes_for_statistics())


def over_samples(function: Callable[..., tuple[Any, Any]], *batch: Any) -> tuple[Any, Any]:
    """`jax.vmap`, for a function that returns a sample's outputs and the batch's statistics."""
    try:
        return jax.vmap(function, out_axes=(0, None), axis_name=BATCH)(*batch)
    except ValueError as error:
        if "out_axes" not in str(error):
            raise
        raise ValueError(
            "A module in networks updates its state from a single sample. It gets one at a time, "
            "so take its statistics with purerl.parts.batch_mean(x). To call it on several inputs "
            "in a loss, use networks.together and not jax.vmap."
        ) from None


def weights_of(params: Any) -> Any:
    """The part of one role's parameters that gradients move."""
    if not (isinstance(params, dict) and STATISTICS in params):
        return params
    return {name: x for name, x in params.items() if name != STATISTICS}


def with_weights(params: Any, weights: Any) -> Any:
    return params | weights if isinstance(params, dict) and STATISTICS in params else weights


def check_size(role: str, output: Any, size: int, wanted: str) -> None:
    if not checks.is_array(output) or output.size != size:
        raise ValueError(
            f"networks[{role!r}] returns {describe(output)}; "
            f"return {wanted}, as from nn.Dense({size})."
        )


def describe(output: Any) -> str:
    if checks.is_array(output):
        return f"an array of shape {output.shape}"
    if hasattr(output, "event_shape"):
        return f"a {type(output).__name__} over shape {(*output.batch_shape, *output.event_shape)}"
    return f"a {type(output).__name__}"


class _Linen:
    def __init__(self, role: str, module: nn.Module) -> None:
        self._role, self.example = role, module
        own = module.before if isinstance(module, BeforeMemory | RecurrentEncoder) else module
        self._in_training, self._outside_training = _mode(own, True), _mode(own, False)
        self.has_training_mode = bool(self._in_training)

    def init(self, key: jax.Array, copy: Any, *inputs: Any) -> tuple[Any, Params]:
        def notice_dropout(call: Any, arguments: Any, named: Any, context: Any) -> Any:
            if isinstance(context.module, nn.Dropout) and not self.has_training_mode:
                advice = "give its own __call__ an argument `train`, and pass that on"
                text = f"networks[{self._role!r}] has dropout that is never on; {advice}."
                warnings.warn(text, stacklevel=1)
            return call(*arguments, **named)

        with nn.intercept_methods(notice_dropout):
            output, variables = self.example.init_with_output(
                key, *inputs, **self._outside_training
            )
        params = dict(variables.get("params", {}))
        if not (statistics := {name: x for name, x in variables.items() if name != "params"}):
            return output, params
        if not self.has_training_mode:
            raise ValueError(
                f"networks[{self._role!r}] keeps {min(statistics)!r} beside its parameters, which "
                "nothing would update; give its __call__ an argument `train`, as in "
                "nn.BatchNorm(use_running_average=not train), or use nn.LayerNorm."
            )
        return output, params | {STATISTICS: statistics}

    def first_memory(self, shape: Any) -> Any:
        return self.example.initialize_carry(jax.random.key(0), shape)

    def evaluate(self, params: Params, *inputs: Any) -> Any:
        return self.example.apply(self._variables(params), *inputs, **self._outside_training)

    def train(self, params: Params, key: jax.Array, *inputs: Any) -> Any:
        def name_axes(call: Any, arguments: Any, named: Any, context: Any) -> Any:
            if _takes_batch_statistics(context.module):  # It is a copy, made for this call.
                object.__setattr__(context.module, "axis_name", _axes_for_statistics())
            return call(*arguments, **named)

        dropout_key, other_key = jax.random.split(key)
        rngs = {"dropout": dropout_key, "params": other_key}  # Any other stream takes the second.
        mutable = list(params.get(STATISTICS, ()))
        with nn.intercept_methods(name_axes):
            variables, mode = self._variables(params), self._in_training
            return self.example.apply(variables, *inputs, rngs=rngs, mutable=mutable, **mode)

    def _variables(self, params: Params) -> Params:
        return {"params": weights_of(params), **params.get(STATISTICS, {})}


class _Nnx:
    """`module` is a function of `rngs` that makes one, or else one whose weights are the start."""

    def __init__(self, role: str, module: Any) -> None:
        from flax import nnx  # It takes a third of a second.

        self._nnx, self._role, self._module = nnx, role, module
        self._graph, *self._states = jax.eval_shape(lambda: self._made(jax.random.key(0)))
        self.example = nnx.merge(self._graph, *self._states)
        layers = [layer for _, layer in nnx.iter_modules(self.example)]
        self.has_training_mode = (
            any(hasattr(x, "deterministic") or _takes_batch_statistics(x) for x in layers)
            or bool(_mode(self.example, True))
            or bool(jax.tree.leaves(self._states[1:]))
        )

    def init(self, key: jax.Array, copy: Any, *inputs: Any) -> tuple[Any, Params]:
        _, weights, _, statistics = self._made(key)
        params = self._as_dict(weights)
        if isinstance(self._module, self._nnx.Module) and not isinstance(copy, int):
            params = _shuffled_unless(copy == 0, key, params)
        if statistics := self._as_dict(statistics):
            params[STATISTICS] = statistics
        return self.evaluate(params, *inputs), params

    def first_memory(self, shape: Any) -> Any:
        return self.example.initialize_carry(shape, self._nnx.Rngs(0))

    def evaluate(self, params: Params, *inputs: Any) -> Any:
        module = self._merged(params, jax.random.key(0))
        module.eval()
        return self._call(module, False, jax.random.key(0), inputs)

    def train(self, params: Params, key: jax.Array, *inputs: Any) -> Any:
        held_key, given_key = jax.random.split(key)
        module = self._merged(params, held_key)
        module.train()
        layer: Any
        for _, layer in self._nnx.iter_modules(module):
            if _takes_batch_statistics(layer):
                layer.axis_name = _axes_for_statistics()
        output = self._call(module, True, given_key, inputs)
        return output, self._as_dict(
            self._nnx.state(module, self._nnx.Param, self._nnx.RngState, ...)[2]
        )

    def _call(self, module: Any, train: bool, key: jax.Array, inputs: Any) -> Any:
        named = _mode(module, train)
        if _declares(module, "rngs"):
            named["rngs"] = self._nnx.Rngs(key)
        return module(*inputs, **named)

    def _made(self, key: jax.Array) -> Any:
        """Its graph, its weights, its random streams, and the rest of its state."""
        nnx, where = self._nnx, f"networks[{self._role!r}]"
        is_made = isinstance(self._module, nnx.Module)
        made = self._module if is_made else self._module(rngs=nnx.Rngs(key))
        if not isinstance(made, nnx.Module):
            raise ValueError(f"{where} makes {made!r}; return a flax.nnx.Module.")
        split = nnx.split(made, nnx.Param, nnx.RngState, ...)
        held = {id(x) for x in jax.tree.leaves(split[1:])}
        for _, layer in nnx.iter_modules(made):
            for name, x in vars(layer).items():
                if isinstance(x, jax.core.Tracer) and id(x) not in held:
                    raise ValueError(f"{where} has the bare array {name}; set it as nnx.data(...).")
        return split

    def _as_dict(self, state: Any) -> Params:
        flat = self._nnx.to_flat_state(state)
        arrays = {tuple(map(str, path)): jnp.asarray(*jax.tree.leaves(x)) for path, x in flat}
        return traverse_util.unflatten_dict(arrays)

    def _merged(self, params: Params, key: jax.Array) -> Any:
        def stored(tree: Params) -> Callable[..., Any]:
            return lambda index, path, like: functools.reduce(lambda x, k: x[str(k)], path, tree)

        def stream(index: int, path: Any, like: Any) -> jax.Array:
            if path[-1] == "count":
                return jnp.zeros_like(like)
            return jax.random.split(jax.random.fold_in(key, index), like.shape)

        def filled(state: Any, value: Callable[..., Any]) -> Any:
            flat = enumerate(self._nnx.to_flat_state(state))
            return self._nnx.from_flat_state(
                [(p, jax.tree.map(functools.partial(value, i, p), x)) for i, (p, x) in flat]
            )

        values = stored(params), stream, stored(params.get(STATISTICS, {}))
        return self._nnx.merge(self._graph, *map(filled, self._states, values))


def _mode(module: Any, is_training: bool) -> dict[str, Any]:
    return {name: x == is_training for name, x in _MODES.items() if _declares(module, name)}


def _axes_for_statistics() -> tuple[str, ...]:
    if not _axes.get():
        raise ValueError(
            "A module takes batch statistics where it runs one time step after another, and so "
            "has no batch. Put it in an encoder before recurrent='gru', or use LayerNorm."
        )
    return _axes.get()


def _declares(module: Any, argument: str) -> bool:
    return callable(module) and argument in inspect.signature(type(module).__call__).parameters


def _takes_batch_statistics(layer: Any) -> bool:
    return hasattr(layer, "use_running_average") and hasattr(layer, "axis_name")


def _shuffled_unless(is_kept: jax.Array, key: jax.Array, params: Params) -> Params:
    """The copies in an ensemble must start apart, and a finished module cannot be drawn again."""
    leaves, structure = jax.tree.flatten(params)
    shuffled = [
        jnp.where(is_kept, x, jax.random.permutation(own, x.ravel()).reshape(x.shape))
        for x, own in zip(leaves, jax.random.split(key, len(leaves)), strict=True)
    ]
    return jax.tree.unflatten(structure, shuffled)


def _repeated(tree: Any, count: int) -> Any:
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *jnp.shape(x))), tree)


def _form(tree: Any) -> Any:
    return jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}" if checks.is_array(x) else x, tree)
