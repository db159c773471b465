"""One item of a checkpoint: a JSON header, a named tree of arrays in orbax, and checksums.

Orbax alone would load a flipped byte, cast a dtype and mix up "a.b" with a → b, all in silence.
"""

import contextlib
import hashlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import traverse_util

from purerl.envs.hosts.launching import prepare_for
from purerl.experiment.disk import PARTIAL, as_json, without_tracebacks
from purerl.experiment.formats import FORMAT, check_format, upgraded
from purerl.fast.keys import is_key

HEADER, _CHECKSUMS, _ARRAYS = "item.json", "checksums.json", "arrays"


class DamagedError(ValueError):
    """A file of an item is not as it was written."""


class Item(NamedTuple):
    path: Path
    header: dict[str, Any]
    arrays: dict[tuple[str, ...], np.ndarray]

    def fill(self, template: Any, remedy: str) -> Any:
        """The arrays, in the tree of `template`, whose names, shapes and dtypes they must have."""
        unused = dict(self.arrays)

        def restore(path: Any, like: Any) -> Any:
            stored = jax.eval_shape(jax.random.key_data, like) if is_key(like) else like
            empty = None if stored.size else np.zeros(stored.shape, stored.dtype)
            array: Any = unused.pop(_name(path), empty)
            if _form(array) != _form(stored):
                raise self._misfit(_name(path), stored, remedy)
            return jax.random.wrap_key_data(array, dtype=like.dtype) if is_key(like) else array

        tree = jax.tree.map_with_path(restore, template)
        if unused:
            raise self._misfit(min(unused), None, remedy)
        return tree

    def _misfit(self, name: tuple[str, ...], needed: Any, remedy: str) -> ValueError:
        return ValueError(
            f"In {self.path}, {'/'.join(name)} is {_form(self.arrays.get(name))}, and for this "
            f"config it must be {_form(needed)}; {remedy}."
        )


def write_item(path: Path, header: dict[str, Any], tree: Any) -> None:
    # As NumPy arrays, which belong to no device. Orbax refuses empty ones.
    arrays = {
        _name(keys): np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
        for keys, leaf in jax.tree.leaves_with_path(tree)
        if leaf.size
    }
    path.mkdir(parents=True)
    with _for_orbax(path) as plain_path, without_tracebacks():
        _checkpointer().save(plain_path / _ARRAYS, traverse_util.unflatten_dict(arrays))
    for marker in path.rglob("commit_success.txt"):
        marker.write_text("")  # Orbax puts the absolute path there, and checkpoints get shared.
    (path / HEADER).write_bytes(as_json({"format": FORMAT} | header).encode())
    checksums = {name: _checksum(file) for name, file in _files(path).items()}
    (path / _CHECKSUMS).write_bytes(as_json(checksums).encode())


def read_item(path: Path) -> Item:
    _verify(path)
    header = json.loads((path / HEADER).read_bytes())
    check_format(path, header.get("format"))
    prepare_for(header.get("config", {}).get("env"))  # Orbax starts JAX.
    with _for_orbax(path) as plain_path:
        tree = _checkpointer().restore(plain_path / _ARRAYS)
    return Item(path, upgraded(header), traverse_util.flatten_dict(tree))


def named_arrays(tree: Any) -> dict[tuple[str, ...], Any]:
    """As an item has them, but for its random keys."""
    leaves = jax.tree.leaves_with_path(tree)
    return {_name(keys): leaf for keys, leaf in leaves if leaf.size and not is_key(leaf)}


def read_header(path: Path) -> dict[str, Any]:
    """Without the arrays. It is empty if it is missing or damaged."""
    with contextlib.suppress(OSError, DamagedError):
        if _has_checksum(path / HEADER, _checksums(path)[HEADER]):
            return upgraded(json.loads((path / HEADER).read_bytes()))
    return {}


def is_item(path: Path) -> bool:
    """Sound or not."""
    return any((path / name).exists() for name in (HEADER, _CHECKSUMS, f"{_ARRAYS}/_METADATA"))


def written_files(path: Path) -> list[Path]:
    """Those of `write_item` and none of the user's, with the list of them last."""
    files = _files(path)
    try:
        return [files[name] for name in (*_checksums(path), _CHECKSUMS) if name in files]
    except DamagedError:  # Nothing tells them apart.
        return []


def _checkpointer() -> ocp.Checkpointer:
    """For this process alone. By default, orbax waits for all those of `jax.distributed`."""
    own = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


@contextlib.contextmanager
def _for_orbax(folder: Path) -> Iterator[Path]:
    """Orbax takes a path such as runs/[64, 64] for a pattern, and saves what it cannot read."""
    folder = folder.resolve()
    if not set("[]*?\\") & set(folder.as_posix()):
        yield folder
        return
    with tempfile.TemporaryDirectory(PARTIAL) as scratch:
        (link := Path(scratch, "item")).symlink_to(folder, target_is_directory=True)
        yield link


def _checksums(path: Path) -> dict[str, str | None]:
    try:
        return {HEADER: None, **json.loads((path / _CHECKSUMS).read_bytes())}
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        raise DamagedError(f"{path / _CHECKSUMS} is missing or damaged") from None


def _has_checksum(file: Path, checksum: str | None) -> bool:
    """Git may have changed the line ends of a JSON file, in either direction."""
    if _checksum(file) == checksum:
        return True
    if file.suffix != ".json" and not file.name.endswith("_METADATA"):
        return False
    lines = file.read_bytes().replace(b"\r\n", b"\n").split(b"\n")
    return any(hashlib.sha256(end.join(lines)).hexdigest() == checksum for end in (b"\n", b"\r\n"))


def _verify(path: Path) -> None:
    checksums = _checksums(path)
    files = _files(path)
    for name, checksum in checksums.items():
        if name not in files:
            raise DamagedError(f"{path / name} is missing")
        if not _has_checksum(files[name], checksum):
            raise DamagedError(f"{path / name} is damaged")


def _files(path: Path) -> dict[str, Path]:
    return {x.relative_to(path).as_posix(): x for x in sorted(path.rglob("*")) if x.is_file()}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _name(keys: Any) -> tuple[str, ...]:
    parts = (jax.tree_util.keystr((key,), simple=True) for key in keys)
    return tuple(quote(part, safe="").replace(".", "%2E") or "%" for part in parts)


def _form(array: Any) -> str:
    return "absent" if array is None else f"{array.dtype}{list(array.shape)}"
