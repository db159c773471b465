"""A flag for each field of the config classes."""

import argparse
import dataclasses
import inspect
import re
from typing import Any

from purerl.experiment.configs.algorithms import ALGORITHMS
from purerl.experiment.configs.files import field_name
from purerl.experiment.configs.spellings import Wanted, as_meant, typed_number
from purerl.experiment.configs.yaml_text import Bare, parse_yaml

_ONLY_IN_PYTHON = ("networks", "optimizer")
_PREFIX = "field:"


def add_field_flags(
    parser: argparse.ArgumentParser, arguments: list[str], only: str | None = None
) -> list[str]:
    """Returns the arguments, respelt as the parser needs them."""
    group = parser.add_argument_group(
        "config fields",
        "Values are YAML, as in 1e6, null or '[64, 64]'. Dots reach within a field, as in "
        "--env-options.gravity 3.7. Brackets give each algorithm's default.",
    )

    def add(name: str, prefix: str = "", **options: Any) -> None:
        flag = _flag(prefix + name)
        if flag in parser._option_string_actions:  # A user's field, named like one of our flags.
            flag = _flag(f"{prefix}config-{name}")
        group.add_argument(flag, dest=_PREFIX + name, default=argparse.SUPPRESS, **options)

    fields = {name: x for name, x in _defaults_by_field().items() if only in (None, name)}
    for name, defaults in fields.items():
        text = f"{_description(name, defaults)} {_describe_defaults(defaults)}".replace("%", "%%")
        if all(isinstance(default, bool) for default in defaults.values()):
            add(name, nargs="?", const="true", metavar="BOOL", help=text)
            add(name, "no-", action="store_const", const="false", help=argparse.SUPPRESS)
        else:
            add(name, metavar="VALUE", help=text)

    respelt: list[str] = []
    for argument in arguments:
        flag, equals, value = argument.partition("=")
        if flag.startswith("--"):
            respelt.append(_flag(flag[2:]) + equals + value)
        elif respelt and re.match(r"-\.?\d", argument) and re.fullmatch(r"--[^=]+", respelt[-1]):
            respelt[-1] += f"={argument}"  # argparse would take -1e-3 for a flag.
        elif argument.rstrip(",").isdecimal() and respelt[-2:-1] and respelt[-2].endswith("-sizes"):
            respelt[-1] += f" {argument}"
        else:
            respelt.append(argument)
    for name in {field_name(x[2:].partition("=")[0]) for x in respelt if x.startswith("--")}:
        if "." in name and name.partition(".")[0] in fields:
            add(name, help=argparse.SUPPRESS)
    return respelt


def given_fields(parsed: argparse.Namespace) -> dict[str, Any]:
    names = [name.removeprefix(_PREFIX) for name in vars(parsed) if name.startswith(_PREFIX)]
    return {name: flag_value(name, getattr(parsed, _PREFIX + name).strip()) for name in names}


def with_flags(settings: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """A flag for a whole field replaces a file's entries within it."""
    return {key: x for key, x in settings.items() if key.partition(".")[0] not in flags} | flags


def flag_value(name: str, text: str) -> Any:
    if not text:  # As from a shell variable that is not set.
        raise ValueError(f"{_flag(name)} is empty; give a value, or null for none.")
    value = parse_yaml(text, _flag(name))
    if "#" in text and (value is None or isinstance(value, Bare)):  # A flag has no comments.
        value = Bare(text)
    return as_meant(name, value)


def whole_number(text: str) -> float:
    """A flag's type, which takes 1e6 and refuses 50.000 as a config's counts do."""
    try:
        number = typed_number("it", text, Wanted.COUNT)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None
    if number is None:
        raise argparse.ArgumentTypeError(f"it is {text!r}; give a whole number")
    return number


def _flag(name: str) -> str:
    """The keys within an option keep their own spelling."""
    parts = name.split(".", 2)
    return "--" + ".".join([part.replace("_", "-") for part in parts[:2]] + parts[2:])


def _defaults_by_field() -> dict[str, dict[str, Any]]:
    fields: dict[str, dict[str, Any]] = {}
    for algorithm, cls in ALGORITHMS.items():
        for field in dataclasses.fields(cls):
            if field.name not in _ONLY_IN_PYTHON:
                fields.setdefault(field.name, {})[algorithm] = field.default
    return fields


def _description(name: str, algorithms: dict[str, Any]) -> str:
    """From the `Attributes` of the class that declares the field."""
    for cls in ALGORITHMS[next(iter(algorithms))].__mro__:
        entry = re.search(rf"^    {name}: (.*(\n {{8}}.*)*)", inspect.getdoc(cls) or "", re.M)
        if entry:
            return " ".join(entry[1].split())
    return ""


def _describe_defaults(defaults: dict[str, Any]) -> str:
    sharing: dict[str, list[str]] = {}
    for algorithm, default in defaults.items():
        if default is not dataclasses.MISSING:
            sharing.setdefault(str(default), []).append(algorithm)
    parts = [
        default if len(names) == len(ALGORITHMS) else f"{', '.join(names)}: {default}"
        for default, names in sharing.items()
    ]
    return f"[{'; '.join(parts)}]" if parts else ""
