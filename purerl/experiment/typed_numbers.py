"""Numbers as people type them. One that could be two different numbers is refused."""

import enum
import re
from decimal import Decimal
from itertools import pairwise


class Wanted(enum.Enum):
    """What a field takes, which settles many spellings."""

    COUNT = enum.auto()
    STEPS = enum.auto()  # A count in which 4k is 4,000, where a batch's might be 4,096.
    NUMBER = enum.auto()
    ANYTHING = enum.auto()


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
