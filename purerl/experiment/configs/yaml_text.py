"""YAML to plain data and back. Nothing in it is executed, and its size is bounded.

A value without quotes comes back as `Bare` text, since its meaning depends on its field.
"""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tag import Tag

from purerl.core.files import existing

MAX_BYTES = 1_000_000
_MAX_EXPANDED = 2 * MAX_BYTES
_FIELDS_WITH_FREE_TEXT = ("env_options", "demonstrations", "obs_groups")
_PLAIN_YAML = "write plain YAML, as in `gamma: 0.99`, with ordinary spaces and no tabs"
_BARE, _RUN, _TEXT = "!bare", "!run", "tag:yaml.org,2002:str"


class Bare(str):
    """What was typed without quotes."""


class Run(Bare):
    """Numbers in brackets with a comma or a space between them, which may be one, as `1,024` is."""


class _Resolver(VersionedResolver):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is ScalarNode and implicit[0] and value not in ("", "<<"):
            return Tag(suffix=_BARE)
        return super().resolve(kind, value, implicit)


class _Constructor(SafeConstructor):
    def construct_document(self, node: Node) -> Any:
        if _expanded_size(node, {}) > _MAX_EXPANDED:
            raise ValueError("its aliases expand to over 2 MB, or without end; write them out")
        pairs = node.value if isinstance(node, MappingNode) else ()
        # Format 1 was stored with text such as `no` left bare.
        if ("format", "1") in [(key.value, value.value) for key, value in pairs]:
            _keep_names_as_text(node)
        for child in _nodes(node):
            if getattr(child, "flow_style", False):
                _rejoin(child)
        return super().construct_document(node)


_Constructor.add_constructor(_BARE, lambda self, node: Bare(self.construct_scalar(node)))
_Constructor.add_constructor(_RUN, lambda self, node: Run(self.construct_scalar(node)))


def read_yaml(path: Path) -> Any:
    if existing(path).is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a YAML file.")
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"{path} is over 1 MB; name a config file, which holds only settings.")
    return parse_yaml(content, str(path))


def parse_yaml(content: str | bytes, source: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor, yaml.Resolver = _Constructor, _Resolver
    try:
        return yaml.load(content)
    except RecursionError:
        raise ValueError(f"{source} is nested too deeply; a config needs three levels.") from None
    except ReaderError as error:
        line = len(
            (content if isinstance(content, bytes) else b"")[: error.position + 1].splitlines()
        )
        raise ValueError(
            f"{source}, line {line or 1}: {error.character:#04x} is not UTF-8 text; "
            "save the file as UTF-8, or remove that character."
        ) from None
    except (YAMLError, ValueError, TypeError, LookupError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{source}, line {mark.line + 1}" if mark else source
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        advice = "" if type(error) is ValueError else f"; {_PLAIN_YAML}"
        raise ValueError(f"{where}: {problem}{advice}.") from None


def format_yaml(data: dict[str, Any], needs_quotes: Callable[[str], bool]) -> str:
    class Representer(SafeRepresenter):
        def represent_str(self, text: str) -> ScalarNode:
            return self.represent_scalar(_TEXT, text, '"' if needs_quotes(text) else None)

    Representer.add_representer(str, Representer.represent_str)
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.width = Representer, MAX_BYTES  # Folding a line can alter its text.
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(data, text)
    return text.getvalue()


def _children(node: Node) -> list[Node]:
    if isinstance(node, MappingNode):
        return [child for pair in node.value for child in pair]
    return [] if isinstance(node, ScalarNode) else node.value


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in _children(node):
        yield from _nodes(child)


def _expanded_size(node: Node, sizes: dict[int, int]) -> int:
    if isinstance(node, ScalarNode):
        return 1 + len(node.value)
    if id(node) not in sizes:
        sizes[id(node)] = _MAX_EXPANDED  # What a node that contains itself will find.
        sizes[id(node)] = 1 + sum(_expanded_size(child, sizes) for child in _children(node))
    return sizes[id(node)]


def _rejoin(node: Node) -> None:
    """Within brackets or braces YAML cuts at every comma, even those of `0,5` and `(1, 2)`."""
    is_mapping = isinstance(node, MappingNode)
    entries: list[tuple[Any, list[Node]]] = []  # Each key, and the pieces of its value.
    depth = 0  # Of the parentheses that the last entry has left open.
    for key, piece in node.value if is_mapping else [(None, x) for x in node.value]:
        rest = piece if key is None else key if piece.value == "" else None  # A key with no value.
        if (
            entries
            and rest
            and rest.tag == _BARE
            and (depth > 0 or _is_run(entries[-1][1][-1], rest))
        ):
            entries[-1][1].append(rest)
            depth += rest.value.count("(") - rest.value.count(")")
        else:
            entries.append((key, [piece]))
            is_opening = piece.tag == _BARE and piece.value.startswith("(")
            depth = piece.value.count("(") - piece.value.count(")") if is_opening else 0
    node.value = [
        (key, _joined(x, _BARE)) if is_mapping else _joined(x, _RUN) for key, x in entries
    ]


def _is_run(left: Node, right: Node) -> bool:
    is_tight = right.start_mark.index == left.end_mark.index + 1
    return is_tight and left.tag == _BARE and (left.value[-1] + right.value[0]).isdecimal()


def _joined(pieces: list[Node], tag: str) -> Node:
    is_spaced = pieces[0].tag == _BARE and re.fullmatch(r"\d+( +\d+)+", pieces[0].value)
    if len(pieces) == 1 and not is_spaced:
        return pieces[0]
    rest = (("," if _is_run(*pair) else ", ") + pair[1].value for pair in pairwise(pieces))
    text = pieces[0].value + "".join(rest)
    tag = _BARE if text.startswith("(") else tag
    return ScalarNode(tag, text, pieces[0].start_mark, pieces[-1].end_mark)


def _keep_names_as_text(root: Node) -> None:
    standard = VersionedResolver((1, 2))
    fields = (value for key, value in root.value if key.value in _FIELDS_WITH_FREE_TEXT)
    for node in (node for field in fields for node in _nodes(field) if node.tag == _BARE):
        if standard.resolve(ScalarNode, node.value, (True, False)) == _TEXT:
            node.tag = _TEXT
            if node.value.lower() in ("no", "off", "none"):
                warnings.warn(
                    f"Line {node.start_mark.line + 1} of the config has {node.value}, which its "
                    "`format` line keeps as text; write false or null, or put it in quotes.",
                    stacklevel=1,
                )
