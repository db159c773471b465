"""Reading users' .npz files, with no pickles and within a limit."""

import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def read_npz(
    path: Path, max_bytes: int, is_wanted: Callable[[str], bool], remedy: str
) -> dict[str, Any]:
    """Every name in the file. Arrays that are not wanted stay unread, and are None."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        if size <= max_bytes:
            with np.load(path, allow_pickle=False) as file:
                return {name: np.asarray(file[name]) if is_wanted(name) else None for name in file}
    except (ValueError, zipfile.BadZipFile, zlib.error, EOFError, MemoryError, OSError) as error:
        raise ValueError(f"{path} cannot be read ({error}); {remedy}.") from None
    raise too_large(path, size, max_bytes)


def too_large(path: Path, size: int, max_bytes: int) -> ValueError:
    return ValueError(
        f"{path} holds {size / 1e6:,.0f} MB; cut it to at most {max_bytes / 1e6:,.0f} MB."
    )
