"""`env_options`: a frozen mapping whose floats and arrays are pytree leaves."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax

from purerl.core import checks
from purerl.core.static import Static


@jax.tree_util.register_pytree_with_keys_class
class Options(Mapping[str, Any]):
    """Options are sorted into leaves and static values once, so any value may replace a leaf."""

    def __init__(self, leaves: dict[str, Any], static: Static) -> None:
        self._leaves, self._static = leaves, static

    @property
    def static(self) -> dict[str, Any]:
        return self._static.value

    def __getitem__(self, name: str) -> Any:
        return self._leaves[name] if name in self._leaves else self._static.value[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted([*self._leaves, *self._static.value]))

    def __len__(self) -> int:
        return len(self._leaves) + len(self._static.value)

    def __repr__(self) -> str:
        return repr(dict(self))

    def tree_flatten_with_keys(self) -> tuple[list[Any], Any]:
        children = [(jax.tree_util.DictKey(name), x) for name, x in self._leaves.items()]
        return children, (tuple(self._leaves), self._static)

    @classmethod
    def tree_unflatten(cls, structure: Any, children: Any) -> "Options":
        names, static = structure
        return cls(dict(zip(names, children, strict=True)), static)


def as_options(name: str, options: Any) -> Options:
    if not isinstance(options, Mapping) or not all(isinstance(key, str) for key in options):
        raise ValueError(f"{name} is {options!r}; use a dict by name, such as {{'gravity': 9.8}}.")
    leaves = {key: options[key] for key in sorted(options) if _is_numeric(options[key])}
    return Options(leaves, Static({key: options[key] for key in options if key not in leaves}))


def _is_numeric(value: Any) -> bool:
    leaves = jax.tree.leaves(value)
    return bool(leaves) and all(isinstance(x, float) or checks.is_array(x) for x in leaves)
