"""Choosing the command, and reporting errors. Each command is imported only when it is run."""

import argparse
import difflib
import importlib
import sys
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NoReturn

# Each has a module `<name>_command` here, with `main(parser, arguments)`.
_COMMANDS = {
    "train": "Train a preset, an algorithm or a config file, with logs and checkpoints.",
    "eval": "Play episodes with a saved policy.",
    "plot": "Draw the learning curves of runs.",
    "compare": "Give the statistics of methods over tasks, as a table or a figure.",
    "render": "Write an episode of a saved policy as a GIF, an MP4 or a web page.",
    "export": "Write a saved policy as an ONNX model.",
    "sweep": "Train and rank every point of a grid.",
    "list": "Show the presets, the algorithms and the environments.",
}
_HELP = "-h", "--help"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, where argparse would print every flag."""
        raise ValueError(f"{message}; see `{self.prog} --help`.")

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        if not set(_HELP) & set(arguments):
            for flag in (x.partition("=")[0] for x in arguments if x.startswith("--")):
                if flag not in (*self._option_string_actions, "--"):
                    raise _unknown("flag", flag, self._option_string_actions, self.prog)
        return self.parse_intermixed_args(arguments)


def main(argv: Sequence[str] | None = None) -> None:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            _run(list(sys.argv[1:] if argv is None else argv))
    except (ValueError, TypeError, OSError, OverflowError) as error:
        _say(str(error))
        _fail(1)
    except KeyboardInterrupt:
        _fail(130)


def _fail(status: int) -> NoReturn:
    """Isaac Sim ends the process as it closes, with the status of the exit that is in flight."""
    try:
        sys.exit(status)
    finally:
        if hosts := sys.modules.get("purerl.envs.hosts.live"):
            hosts.close_launched()


def _run(arguments: list[str]) -> None:
    name, *rest = arguments or ["--help"]
    if name in _HELP:
        commands = "\n".join(f"  {name:<9}{purpose}" for name, purpose in _COMMANDS.items())
        print(
            f"usage: purerl COMMAND ...\n\n{commands}\n\n`purerl COMMAND --help` shows its flags."
        )
    elif name == "--version":
        from importlib import metadata

        print(metadata.version("purerl"))
    elif name in _COMMANDS:
        parser = Parser(prog=f"purerl {name}", description=_COMMANDS[name], allow_abbrev=False)
        parser.add_argument(
            "--import",
            action="append",
            dest="modules",
            metavar="MODULE",
            help="first import this module or .py file, which registers your own code",
        )
        for module in parser.parse_known_args([x for x in rest if x not in _HELP])[0].modules or ():
            _import(module)
        importlib.import_module(f"purerl.cli.{name}_command").main(parser, rest)
    else:
        raise _unknown("command", name, _COMMANDS, "purerl")


def _import(module: str) -> None:
    """The current folder is searched too, as by `python -m`."""
    folder, name = Path(), module
    if module.endswith(".py"):
        if not Path(module).is_file():
            raise FileNotFoundError(f"--import is {module}, which does not exist.")
        folder, name = Path(module).parent, Path(module).stem
    sys.path.insert(0, str(folder.resolve()))
    try:
        imported = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise ValueError(
            f"--import is {module!r}, which is not installed or in this folder; "
            "name a module, such as my_agents, or a .py file."
        ) from None
    if name != module and Path(imported.__file__ or "").resolve() != Path(module).resolve():
        raise ValueError(f"--import is {module}, and another module is named {name}; rename it.")


def _unknown(kind: str, name: str, choices: Iterable[str], program: str) -> ValueError:
    nearest = difflib.get_close_matches(name.lower(), set(choices) - {"--help"}, n=1, cutoff=0.7)
    advice = f"Did you mean {nearest[0]}?" if nearest else f"See `{program} --help`."
    return ValueError(f"There is no {kind} {name}. {advice}")


def _say(message: str) -> None:
    print(f"purerl: {message}", file=sys.stderr)
