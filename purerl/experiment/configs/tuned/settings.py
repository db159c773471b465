"""Another library's settings, of which none may be dropped in silence."""

from collections.abc import Collection, Mapping
from typing import Any


class Settings:
    """By dotted name. Each that is not taken, and not at its neutral value, ends up in `notes`."""

    def __init__(self, nested: Mapping[str, Any]) -> None:
        self._left, self._notes = _dotted(nested), list[str]()

    def take(self, name: str, default: Any = None) -> Any:
        return self._left.pop(name, default)

    def need(self, name: str) -> Any:
        if name not in self._left:
            raise ValueError(f"they have no {name}.")
        return self.take(name)

    def take_all(self, section: str) -> dict[str, Any]:
        names = [name for name in self._left if name.startswith(f"{section}.")]
        return {name.removeprefix(f"{section}."): self.take(name) for name in names}

    def note(self, name: str, value: Any, instead: str) -> None:
        self._notes.append(f"{name} is {value!r}: {instead}.")

    def notes(self, neutral: Mapping[str, Any], bookkeeping: Collection[str]) -> list[str]:
        """`neutral` has values that ask for what we do, by the last part of their names."""
        for name, value in self._left.items():
            last = name.rpartition(".")[2]
            if name not in bookkeeping and not (last in neutral and neutral[last] == value):
                self.note(name, value, "it is left out")
        return self._notes


def _dotted(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """None and an empty dict are how these libraries leave a setting unset."""
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        if isinstance(value, Mapping):
            flat |= _dotted(value, f"{prefix}{name}.")
        elif value is not None:
            flat[f"{prefix}{name}"] = list(value) if isinstance(value, tuple) else value
    return flat
