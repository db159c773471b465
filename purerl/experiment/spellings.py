"""What a typed value means, given the field that it is for."""

import functools
import inspect
import re
import typing
from collections.abc import Callable
from typing import Any

from purerl.core.config import Config
from purerl.experiment.algorithms import ALGORITHMS, is_built_in
from purerl.experiment.typed_numbers import Wanted, in_ascii, plain_number, split_run, typed_number
from purerl.experiment.yaml_text import Bare, Run, parse_yaml

_YAML_WORDS = {"true": True, "false": False, "null": None, "~": None}
_WORDS = _YAML_WORDS | {"yes": True, "on": True, "no": False, "off": False, "none": None}
_LETTERS = {"y": True, "n": False}
_STEPS = ("total_timesteps", "learning_starts", "buffer_size")
_CURLY_QUOTED = re.compile("[\u2018\u201c\u201e](.*)[\u2019\u201c\u201d]")


class _Reader(typing.NamedTuple):
    """`read(name, text)` gives a value, and `wanted` is for the numbers in a list."""

    read: Callable[[str, str], Any]
    wanted: Wanted = Wanted.ANYTHING


def as_meant(name: str, value: Any, algorithm: type[Config] | None = None) -> Any:
    """`name` is a field, or has dots. What cannot be read is left for the field's check to name."""
    field = name.partition(".")[0]
    readers = _readers_of(*([algorithm] if algorithm else ALGORITHMS.values()))
    if field in readers and readers[field] is None:
        return value  # Its type depends on the algorithm, which will read it.
    try:
        return _walk(name, value, readers.get(field) or _Reader(_text))
    except RecursionError:
        raise ValueError(f"{name} is nested too deeply; a config needs three levels.") from None


def needs_quotes(text: str) -> bool:
    """Whether it might be read as something else without them."""
    is_word = text.lower() in {*_WORDS, *_LETTERS, "inf", "infinity", "nan"}
    return is_word or not re.fullmatch(r"[A-Za-z$/][\w./-]*", text, re.ASCII)


def _walk(name: str, value: Any, reader: _Reader) -> Any:
    if isinstance(value, Bare) and (quoted := _CURLY_QUOTED.fullmatch(value)):
        value = quoted[1]
    if isinstance(value, str):
        return reader.read(name, value)
    if type(value) is dict:
        return {_text(name, key): _walk(f"{name}.{key}", x, reader) for key, x in value.items()}
    if type(value) is list:
        entries: list[Any] = []
        for entry in value:
            if isinstance(entry, Run):
                entries += map(Bare, split_run(name, entry, reader.wanted, len(value) == 1))
            else:
                entries.append(entry)
        return [_walk(name, entry, reader) for entry in entries]
    return value


def _text(name: str, text: Any) -> Any:
    """As YAML itself reads it, but a date stays text."""
    if not isinstance(text, Bare):
        return text
    if text.lower() in _YAML_WORDS:
        return _YAML_WORDS[text.lower()]
    return str(text) if (number := plain_number(text)) is None else number


def _switch(name: str, text: str) -> Any:
    return (_WORDS | _LETTERS).get(in_ascii(text).lower(), _text(name, text))


def _number(wanted: Wanted, name: str, text: str) -> Any:
    return _text(name, text) if (number := typed_number(name, text, wanted)) is None else number


def _sizes(name: str, text: str) -> Any:
    """Brackets are optional, and spaces may part the sizes."""
    plain, reader = in_ascii(text), _Reader(_sizes, Wanted.COUNT)
    if plain.startswith(("(", "[")) or ", " in plain or plain.endswith(","):
        entries = _sequence(name, plain if plain.startswith(("(", "[")) else f"[{plain}]")
    elif re.search(r"\d[, ]+\d", plain):
        entries = [Bare(x) for x in split_run(name, text, Wanted.COUNT, is_alone=True)]
        entries = entries[0] if len(entries) == 1 else entries
    elif re.fullmatch(r"0\d+", plain):
        raise ValueError(
            f"{name} has {str(text)!r}, which is ambiguous; write each size with no zero before "
            "it and no separator in it, as in [1024, 64]."
        )
    else:
        return _number(Wanted.COUNT, name, text) if plain else []
    return _walk(name, entries, reader)


def _option(name: str, text: str) -> Any:
    """Only the environment knows what it takes, so quotes alone make text of a number or a word."""
    if not isinstance(text, Bare):
        return text
    plain = in_ascii(text)
    if plain.lower() in _WORDS:
        return _WORDS[plain.lower()]
    if plain.lower().rstrip(",;.") in _WORDS | _LETTERS:
        raise ValueError(
            f"{name} is {str(text)!r}, which is ambiguous; write true, false or null, "
            "or put text in quotes."
        )
    ends = plain[:1] + plain[-1:]
    if ends == "[]" or plain == "()" or (ends == "()" and "," in plain):
        return _walk(name, _sequence(name, plain), _Reader(_option))
    return _number(Wanted.ANYTHING, name, text)


def _sequence(name: str, text: str) -> Any:
    """Python's tuples are read as YAML's lists, which is how they are stored."""
    brackets = {"(": "[", ")": "]"}
    listed = re.sub(r"""'[^']*'|"[^"]*"|[()]""", lambda x: brackets.get(x[0], x[0]), text)
    try:
        return parse_yaml(listed, name)
    except ValueError:
        raise ValueError(f"{name} is {text!r}; write a list as [64, 64].") from None


def _readers(algorithm: type[Config]) -> dict[str, _Reader]:
    def numbers(wanted: Wanted) -> _Reader:
        return _Reader(functools.partial(_number, wanted), wanted)

    readers = {"env_options": _Reader(_option), "schedules": numbers(Wanted.NUMBER)}
    readers["seeds"] = numbers(Wanted.COUNT)  # A sweep file's.
    for name, hint in typing.get_type_hints(algorithm).items():
        types = {typing.get_origin(x) or x for x in (hint, *typing.get_args(hint))}
        if name in readers:
            continue
        if tuple in types and (int in types or name.endswith(("_sizes", "_layers"))):
            readers[name] = _Reader(_sizes, Wanted.COUNT)
        elif bool in types:
            readers[name] = _Reader(_switch)
        elif float in types or name in algorithm._arrays:
            readers[name] = numbers(Wanted.NUMBER)
        elif int in types:
            readers[name] = numbers(Wanted.STEPS if name in _STEPS else Wanted.COUNT)
    return readers


@functools.lru_cache(maxsize=32)
def _readers_of(*algorithms: Any) -> dict[str, _Reader | None]:
    """Of several, when the algorithm is not yet known. Only a user's may retype a name."""
    readers: dict[str, _Reader | None] = {}
    for cls in algorithms:
        if len(algorithms) == 1 or is_built_in(cls):
            readers |= _readers(cls)
    for cls in algorithms if len(algorithms) > 1 else ():
        own = (x for x in cls.__mro__ if not x.__module__.startswith("purerl."))
        readers |= dict.fromkeys(name for x in own for name in inspect.get_annotations(x))
    return readers
