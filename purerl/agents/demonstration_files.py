"""Records of demonstrations from files and folders."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from purerl.agents.demonstration_records import as_records, is_known
from purerl.core.npz_files import read_npy, read_npz, too_large, unpacked_size
from purerl.core.paths import existing

_REMEDY = (
    "save plain arrays of numbers, with np.savez(path, obs=..., action=...), joining episodes "
    "with np.concatenate and naming the entries of a dict 'obs/NAME'"
)
_OTHER_FORMATS = {
    b"\x80": "a pickle, and pickles are never loaded",
    b"\x89HDF": "an HDF5 file",
    b"\x1f\x8b": "packed with gzip",
    b"version https://git-lfs": "a Git LFS pointer, which `git lfs pull` replaces with the file",
}


def files_in(paths: Iterable[Path]) -> list[Path]:
    """A folder stands for the .npz and .npy files directly in it."""
    files = []
    for path in map(existing, paths):
        found = sorted(path.glob("[!.]*.[nN][pP][yzYZ]")) if path.is_dir() else [path]
        if not found:
            raise ValueError(f"{path} is a folder with no .npz or .npy file; {_REMEDY}.")
        files += found
    return files


def read_files(files: list[Path], max_bytes: int) -> list[tuple[str, Any]]:
    """Records, each with a name for messages. Files such as obs.npy and actions.npy make one."""
    if len(files) > 1 and (size := sum(map(unpacked_size, files))) > max_bytes:
        raise too_large(f"demonstrations, in its {len(files):,} files,", size, max_bytes)
    contents: list[tuple[Path, Any]] = []
    by_folder: dict[Path, dict[str, Any]] = {}
    fields = {x.parent for x in files if x.suffix.lower() == ".npy" and is_known(x.stem)}
    for path in files:
        if len(files) > 1 and path.parent in fields and path.suffix.lower() == ".npy":
            array = _read(path, max_bytes) if is_known(path.stem) else None
            by_folder.setdefault(path.parent, {})[path.stem] = array
        else:
            contents.append((path, _read(path, max_bytes)))
    return [(str(path), as_records(str(path), x)) for path, x in (*contents, *by_folder.items())]


def _read(path: Path, max_bytes: int) -> Any:
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return read_npy(path, max_bytes, _REMEDY)
    if start.startswith(b"PK"):
        arrays = read_npz(path, max_bytes, is_known, _REMEDY)
        if not any(name.endswith("data.pkl") for name in arrays):
            return arrays
        cause = "a pickle from torch.save, and pickles are never loaded"
    else:
        causes = (cause for magic, cause in _OTHER_FORMATS.items() if start.startswith(magic))
        cause = next(causes, "not an .npz or .npy file" if start else "empty")
    raise ValueError(f"{path} cannot be read (it is {cause}); {_REMEDY}.")
