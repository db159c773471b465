"""Reading a Minari dataset's episodes. Nothing is downloaded, and no environment is made."""

import importlib.util
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purerl.core.files import too_large

PREFIX, _METADATA = "minari", "metadata.json"
_SPACES = "observation_space", "action_space"


def data_folder(path: Path) -> Path | None:
    """Of a dataset's folder, or of `minari/ID`, which names one in Minari's own root."""
    if len(path.parts) > 1 and path.parts[0] == PREFIX and not Path(PREFIX).exists():
        check_installed(path)
        from minari.storage import get_dataset_path

        id = path.relative_to(PREFIX).as_posix()
        if not ((path := get_dataset_path(id)) / "data" / _METADATA).is_file():
            raise FileNotFoundError(f"Minari has no dataset at {path}; run `minari download {id}`.")
    for folder in (path / "data", path):
        if (folder / _METADATA).is_file() and not any(folder.glob("*.np[yz]")):
            return folder
    return None


def check_installed(dataset: Any) -> None:
    if not importlib.util.find_spec("minari"):
        raise ValueError(f'{dataset} is a Minari dataset; run `pip install "purerl[minari]"`.')


def read_episodes(folder: Path, max_bytes: int) -> list[dict[str, Any]]:
    check_installed(folder)
    from gymnasium.vector.utils import create_empty_array
    from minari.dataset.minari_storage import MinariStorage

    try:
        # For a space that is missing, Minari would run whatever code the dataset names.
        if missing := set(_SPACES) - MinariStorage.read_raw_metadata(folder).keys():
            raise ValueError(f"its {_METADATA} has no {min(missing)}")
        storage = MinariStorage.read(folder)
        step = [create_empty_array(getattr(storage, name)) for name in _SPACES]
        size = storage.total_steps * sum(np.asarray(x).nbytes for x in jax.tree.leaves(step))
        episodes = [] if size > max_bytes else storage.get_episodes(range(storage.total_episodes))
        records = [
            {
                "obs": jax.tree.map(lambda x: x[:-1], episode["observations"]),
                "action": episode["actions"],
            }
            for episode in episodes
        ]
    except Exception as error:  # Each of its storages fails in its own way.
        raise ValueError(
            f"{folder} cannot be read as a Minari dataset ({error!r}); download or record it again."
        ) from None
    if size > max_bytes:
        raise too_large(folder, size, max_bytes)
    if not records:
        raise ValueError(f"{folder} has no episodes; record some.")
    return records
