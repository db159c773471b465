"""Choosing the command, and reporting errors. Each command is imported only when it is run."""

import argparse
import difflib
import importlib
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import NoReturn

# Each has a module `<name>_command` here, with `main(parser, arguments)`.
_COMMANDS = {
    "train": "Train a preset, an algorithm or a config file, with logs and checkpoints.",
    "eval": "Play episodes with a saved policy.",
    "plot": "Draw the learning curves of runs.",
    "render": "Write an episode of a saved policy as a GIF, an MP4 or a web page.",
    "export": "Write a saved policy as an ONNX model.",
    "sweep": "Train and rank every point of a grid.",
    "list": "Show the presets, the algorithms and the environments.",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, where argparse would print every flag."""
        raise ValueError(f"{message}; see `{self.prog} --help`.")

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        if not {"-h", "--help"} & set(arguments):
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
        if hosts := sys.modules.get("purerl.envs.hosts"):
            hosts.close_launched()


def _run(arguments: list[str]) -> None:
    name, *rest = arguments or ["--help"]
    if name in ("-h", "--help"):
        commands = "\n".join(f"  {name:<8}{purpose}" for name, purpose in _COMMANDS.items())
        print(
            f"usage: purerl COMMAND ...\n\n{commands}\n\n`purerl COMMAND --help` shows its flags."
        )
    elif name == "--version":
        from importlib import metadata

        print(metadata.version("purerl"))
    elif name in _COMMANDS:
        parser = Parser(prog=f"purerl {name}", description=_COMMANDS[name], allow_abbrev=False)
        importlib.import_module(f"purerl.cli.{name}_command").main(parser, rest)
    else:
        raise _unknown("command", name, _COMMANDS, "purerl")


def _unknown(kind: str, name: str, choices: Iterable[str], program: str) -> ValueError:
    nearest = difflib.get_close_matches(name.lower(), set(choices) - {"--help"}, n=1, cutoff=0.7)
    advice = f"Did you mean {nearest[0]}?" if nearest else f"See `{program} --help`."
    return ValueError(f"There is no {kind} {name}. {advice}")


def _say(message: str) -> None:
    print(f"purerl: {message}", file=sys.stderr)
