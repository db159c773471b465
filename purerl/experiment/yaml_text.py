"""YAML to plain data and back. Nothing in it is executed, and its size is bounded."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from purerl.core.paths import existing

MAX_BYTES = 1_000_000
_MAX_EXPANDED = 2 * MAX_BYTES


class _Bounded(SafeConstructor):
    def construct_document(self, node: Node) -> Any:
        if _expanded_size(node, {}) > _MAX_EXPANDED:
            raise ValueError("its aliases expand to over 2 MB, or without end; write them out")
        return super().construct_document(node)


def _expanded_size(node: Node, sizes: dict[int, int]) -> int:
    if isinstance(node, ScalarNode):
        return 1 + len(node.value)
    if id(node) not in sizes:
        sizes[id(node)] = _MAX_EXPANDED  # What a node that contains itself will find.
        pairs = node.value if isinstance(node, MappingNode) else [node.value]
        sizes[id(node)] = 1 + sum(_expanded_size(child, sizes) for pair in pairs for child in pair)
    return sizes[id(node)]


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
    yaml.Constructor = _Bounded
    try:
        return yaml.load(content)
    except RecursionError:
        raise ValueError(f"{source} is nested too deeply; a config needs three levels.") from None
    except (YAMLError, ValueError, TypeError, LookupError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{source}, line {mark.line + 1}" if mark else source
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        advice = "" if type(error) is ValueError else "; write plain YAML, as in `gamma: 0.99`"
        raise ValueError(f"{where}: {problem}{advice}.") from None


def format_yaml(data: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(data, text)
    return text.getvalue()
