"""What a typed value means, given the field that it is for."""

import enum
import functools
import inspect
import re
import typing
from collections.abc import Callable
from decimal import Decimal
from itertools import pairwise
from typing import Any

from purerl.core.config import Config
from purerl.experiment.configs.algorithms import ALGORITHMS, is_built_in
from purerl.experiment.configs.yaml_text import Bare, Run, parse_yaml

_YAML_WORDS = {"true": True, "false": False, "null": None, "~": None}
_WORDS = _YAML_WORDS | {"yes": True, "on": True, "no": False, "off": False, "none": None}
_LETTERS = {"y": True, "n": False}
_STEPS = ("total_timesteps", "learning_starts", "buffer_size")
_CURLY_QUOTED = re.compile("[\u2018\u201c\u201e](.*)[\u2019\u201c\u201d]")


_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # The full-width forms.
_ASCII |= dict.fromkeys([0xA0, 0x2007, 0x2009, 0x202F, 0x3000], ord(" "))
_ASCII |= dict.fromkeys([0x2010, 0x2011, 0x2013, 0x2212], ord("-"))
_ASCII |= {0x2019: ord("'"), 0x3001: ord(",")}

_WHOLE = r"[-+]?\d[\d_]*"
_FLOAT = r"[-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(e[-+]?\d+)?"
_GROUPED = r"([-+]?[1-9]\d{0,2}([,.' ])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?"
_DECIMAL_COMMA = r"[-+]?\d+,\d+(e[-+]?\d+)?"
_SCALED = r"([-+]?\d+(?:\.\d{1,2})?) ?([km])"
_OPERAND = r"[-+]?\.?\d[\d._]*(e[-+]?\d+)?"
_NUMBER_LIKE = rf"{_OPERAND}(([,;' ]+{_OPERAND})*,?| ?(\*\*?|[/^]) ?{_OPERAND}) ?[km%]?"
_MAX_LENGTH = 400  # Of a number. The patterns would be slow on a long text.


class Wanted(enum.Enum):
    """What a field takes, which settles many spellings."""

    COUNT = enum.auto()
    STEPS = enum.auto()  # A count in which 4k is 4,000, where a batch's might be 4,096.
    NUMBER = enum.auto()
    ANYTHING = enum.auto()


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


def in_ascii(text: str) -> str:
    """Unicode's own normal form will not do: it turns a raised exponent into a digit."""
    return text.translate(_ASCII).strip()


def plain_number(text: str) -> int | float | None:
    """As YAML or Python would read it."""
    if len(text := text.lower()) > _MAX_LENGTH:
        return None
    if re.fullmatch(_WHOLE, text):
        return int(text.replace("_", ""))
    if re.fullmatch(r"[-+]?0(x[\da-f]+|o[0-7]+|b[01]+)", text):
        return int(text, 0)
    if re.fullmatch(_FLOAT, text):
        return float(text.replace("_", ""))
    return float(text.replace(".", "")) if re.fullmatch(r"[-+]?\.(inf|nan)", text) else None


def typed_number(name: str, typed: str, wanted: Wanted) -> int | float | None:
    """None if it is no number at all."""
    if len(text := in_ascii(typed).lower()) > _MAX_LENGTH:
        return None
    is_count = wanted in (Wanted.COUNT, Wanted.STEPS)

    def unclear(remedy: str) -> ValueError:
        remedy += ", or put text in quotes" if wanted is Wanted.ANYTHING else ""
        return ValueError(f"{name} is {str(typed)!r}, which is ambiguous; write {remedy}.")

    if grouped := re.fullmatch(_GROUPED, text):
        digits, mark, fraction = grouped.groups()
        whole, is_single = int(digits.replace(mark, "")), digits.count(mark) == 1 and not fraction
        if is_single and mark in ",.":
            small = float(digits.replace(",", "."))
            if mark == "," and is_count:
                return whole
            is_decimal = wanted is Wanted.NUMBER or not (is_count or small.is_integer())
            if mark == "." and is_decimal:
                return small
            raise unclear(f"{whole} or {small:g}")
        if fraction:
            return float(f"{whole}.{fraction}")
        if wanted is Wanted.ANYTHING and whole % 1000:
            raise unclear(f"{whole} or [{digits.replace(mark, ', ')}]")
        return whole
    if re.fullmatch(r"[-+]?0\d+", text) and not is_count:
        raise unclear(f"{int(text)} with no zero before it, or a decimal point if one is missing")
    if is_count and re.fullmatch(r"[\d_]+(\.000|,\d{3}e[-+]?\d+)", text):
        raise unclear("it with no separator, such as 4096 or 1e6")
    if (number := plain_number(text)) is not None:
        return number
    if re.fullmatch(r"[-+]?(inf|infinity|nan)", text):
        return float(text)
    if re.fullmatch(_DECIMAL_COMMA, text):
        if wanted is Wanted.ANYTHING:
            raise unclear(f"{text.replace(',', '.')} or [{text.replace(',', ', ')}]")
        if wanted is Wanted.NUMBER or "e" in text:
            return typed_number(name, text.replace(",", "."), wanted)
    if wanted is Wanted.STEPS and (scaled := re.fullmatch(_SCALED, text)):
        return int(Decimal(scaled[1]) * (1000 if scaled[2] == "k" else 1_000_000))
    if wanted is Wanted.NUMBER and re.fullmatch(r"[-+]?\d+([.,]\d+)? ?%", text):
        return float(Decimal(text.rstrip(" %").replace(",", ".")) / 100)
    if re.fullmatch(_NUMBER_LIKE, text) and not re.fullmatch(r"[\d._]+", text):
        example = "4096 or 1e6" if is_count else "0.05 or 1e6"
        lists = ", or a list in brackets" if wanted is Wanted.ANYTHING else ""
        raise unclear(f"one plain number, such as {example}{lists}")
    return None


def split_run(name: str, typed: str, wanted: Wanted, is_alone: bool) -> list[str]:
    """The numbers in a list's `64,64` or `1,024`. Unless alone, other entries have a space."""
    pieces = re.split(r"[,; ]+", text := in_ascii(typed).lower())
    is_count = wanted in (Wanted.COUNT, Wanted.STEPS)
    if is_count and re.fullmatch(r"[1-9][, ]0\d\d|[1-9]\d{0,2}([, ]000)+", text):
        return ["".join(pieces)]

    def may_be_one(left: str, right: str) -> bool:
        if len(left + right) > _MAX_LENGTH or not re.fullmatch(_DECIMAL_COMMA, f"{left},{right}"):
            return False
        if (
            ";" in text
            or re.match(r"0\d", right)
            or (len(pieces) == 2 and not (is_alone or is_count))
        ):
            return True
        if wanted is Wanted.NUMBER and (int(left) == 0) == right.isdecimal():
            return True  # As in 0,9 and 2,5e-4.
        if not re.fullmatch(_GROUPED, f"{left},{right}"):
            return False
        one = abs(int(left + right))
        is_likely = one < 10_000 or one.bit_count() == 1 or (one < 50_000 and one % 1024 == 0)
        return not is_alone or (is_likely and (is_count or len(pieces) == 2))

    for left, right in pairwise(pieces):
        if may_be_one(left, right):
            mark = "" if len(right) == 3 and int(left) and right.isdecimal() else "."
            raise ValueError(
                f"{name} has {str(typed)!r}, which is ambiguous; write a number with no comma or "
                f"space in it, as {left}{mark}{right}, and put a comma and a space between two."
            )
    return pieces
