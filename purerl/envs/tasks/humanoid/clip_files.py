"""Motion clips in Isaac Lab's .npz and DeepMimic's .txt."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from purerl.core import checks
from purerl.core.files import as_path, existing, read_npz, too_large
from purerl.envs.tasks.humanoid.clip_timing import Clip, Frames, at_a_steady_rate
from purerl.envs.tasks.humanoid.skeleton import BODIES, BODY_NAMES, HINGE_NAMES, SINGLES, TRIPLES

MAX_BYTES = 100_000_000
SHIPPED = {name: Path(__file__).parent / f"clips/{name}.npz" for name in ("dance", "run", "walk")}

_KEYS = "fps", "dof_names", "body_names", "dof_positions", "body_positions", "body_rotations"

# Columns of a DeepMimic frame, in our order: where each quaternion starts, and the lone hinges.
_QUATERNION_STARTS, _ANGLE_COLUMNS, _COLUMNS = (
    [4, 8, 12, 25, 39, 16, 21, 30, 35],
    [29, 43, 20, 34],
    44,
)

_LONGEST_USUAL_FRAME = 3  # Seconds. Beyond it, a file holds milliseconds or a rate.
_frame_rate = checks.number("1 to 10,000 frames a second", lambda x: (x >= 1) & (x <= 1e4))


def read_clip(source: Any) -> Clip:
    """`source` is the name of a shipped clip, or a path."""
    path = SHIPPED.get(str(source)) or as_path("motions", str(source) or ".")
    if not path.suffix or path.is_dir():
        raise ValueError(
            f"motions has {str(source)!r}; name an .npz or a .txt file, or a shipped clip. "
            + checks.suggest(source, SHIPPED)
        )
    if (size := existing(path).stat().st_size) > MAX_BYTES:
        raise too_large(path, size, MAX_BYTES)
    frames = _read_npz(path) if path.suffix.lower() in (".npz", ".npy") else _read_text(path)
    lengths = np.linalg.norm(frames.quaternions, axis=-1, keepdims=True)
    for index in np.argwhere(abs(lengths - 1) > 0.5)[:1, 0]:
        raise ValueError(f"{path} has a quaternion far from length 1 in frame {index}; mend it.")
    if (angle := abs(frames.angles).max()) > 2 * np.pi:
        raise ValueError(f"{path} bends an elbow or a knee by {angle:.3g}; give radians.")
    if not 0.03 < (height := np.median(frames.position[:, 2])) < 5:
        raise ValueError(
            f"{path} has its pelvis at a height of {height:.3g}; give metres, with z up in an "
            ".npz and y up in a .txt."
        )
    quaternions = frames.quaternions / lengths
    if np.median(abs(quaternions[:, 1:3, 0])) < 0.3:
        raise ValueError(
            f"{path} has its chest and neck turned backwards; give quaternions as (w, x, y, z)."
        )
    angles = frames.angles - 2 * np.pi * np.round(frames.angles / (2 * np.pi))
    return at_a_steady_rate(str(path), frames._replace(quaternions=quaternions, angles=angles))


def _read_npz(path: Path) -> Frames:
    remedy = "save plain arrays in Isaac Lab's layout, with np.savez"
    arrays = read_npz(path, MAX_BYTES, _KEYS.__contains__, remedy)
    if missing := [key for key in _KEYS if key not in arrays]:
        raise ValueError(f"{path} has no {missing[0]!r}; give each of {', '.join(_KEYS)}.")

    def columns(key: str, names_key: str, wanted: list[str], *shape: int) -> np.ndarray:
        names = [name.strip().lower() for name in arrays[names_key].astype(str).ravel()]
        for name in wanted:
            if name not in names:
                raise ValueError(
                    f"{path} has no {name!r} in {names_key}, so it is for another skeleton; "
                    "retarget it to the 28-joint humanoid."
                )
        table = _frames(path, key, arrays[key], (len(names), *shape))
        return table[:, [names.index(name) for name in wanted]]

    joints = columns("dof_positions", "dof_names", HINGE_NAMES)
    position = columns("body_positions", "body_names", ["pelvis"], 3)[:, 0]
    root = columns("body_rotations", "body_names", ["pelvis"], 4)
    if len(counts := {len(joints), len(position), len(root)}) > 1:
        raise ValueError(f"{path} has arrays of {sorted(counts)} frames; give all the same.")
    fps = arrays["fps"]
    if "right_thigh" in np.char.lower(arrays["body_names"].astype(str)):
        thigh = columns("body_positions", "body_names", ["right_thigh"], 3)[:, 0]
        _check_hip(path, thigh - position, root[:, 0])
    fps = _frame_rate(f"{path}'s fps", fps.item() if fps.size == 1 else str(fps))
    # Three of a joint's numbers are a rotation vector, and not the angles of its hinges.
    triples = Rotation.from_rotvec(joints[:, TRIPLES].reshape(-1, 3)).as_quat(scalar_first=True)
    quaternions = np.concatenate([root, triples.reshape(len(root), -1, 4)], 1)
    return Frames(np.arange(len(root)) / fps, position, quaternions, joints[:, SINGLES])


def _read_text(path: Path) -> Frames:
    try:
        content = json.loads(path.read_bytes(), parse_int=float)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{path}, line {line}: {error.object[error.start]:#04x} is not UTF-8 text; save "
            "DeepMimic's .txt as UTF-8, and name Isaac Lab's arrays .npz."
        ) from None
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is not JSON ({error}); use DeepMimic's .txt, with no comments and no comma "
            "before a closing bracket, or Isaac Lab's .npz."
        ) from None
    rows = content.get("Frames") if isinstance(content, dict) else None
    if not isinstance(rows, list):
        raise ValueError(f"{path} has no list of 'Frames'; use a DeepMimic motion file.")
    for index, row in enumerate(rows):
        if (count := len(row) if isinstance(row, list) else 0) != _COLUMNS:
            raise ValueError(
                f"{path} has {count} numbers in frame {index}; give the {_COLUMNS} of "
                "DeepMimic's humanoid3d skeleton."
            )
        for column, x in enumerate(row):
            if not isinstance(x, float):
                raise ValueError(
                    f"{path} has {x!r:.40} in frame {index}, column {column}; use a plain number."
                )
    table = _frames(path, "Frames", np.array(rows, float).reshape(-1, _COLUMNS), (_COLUMNS,))
    times = _times(path, table[:-1, 0])
    # Its y is up, and its z to the right.
    position = table[:, [1, 3, 2]] * [1, -1, 1]
    quaternions = table[:, np.add.outer(_QUATERNION_STARTS, [0, 1, 3, 2])] * [1, 1, -1, 1]
    return Frames(times, position, quaternions, -table[:, _ANGLE_COLUMNS])


def _times(path: Path, seconds: np.ndarray) -> np.ndarray:
    """From how long each frame lasts. Where files were joined, one lasts no time."""
    remedy = "begin each frame with the seconds until the next, such as 0.0333"
    growth = np.diff(seconds)
    if len(growth) > 2 and growth.min() > 0 and (seconds[0] < 1.1 * growth[0] or seconds[-1] > 1):
        raise ValueError(
            f"{path} has durations that rise from {seconds[0]:g} to {seconds[-1]:g}, as a clock's "
            f"readings do; {remedy}."
        )
    is_wrong = seconds < 0
    if not 1e-4 <= np.median(seconds) <= _LONGEST_USUAL_FRAME:
        is_wrong |= (seconds < 1e-4) | (seconds > _LONGEST_USUAL_FRAME)
    for index in np.flatnonzero(is_wrong)[:1]:
        raise ValueError(
            f"{path} has a duration of {seconds[index]:g} s in frame {index}; {remedy}."
        )
    return np.append(0, seconds.cumsum())


def _frames(path: Path, key: str, table: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if table.dtype.kind not in "iuf" or table.shape[1:] != shape:
        raise ValueError(
            f"{path} has {key} as {table.dtype}{list(table.shape)}; "
            f"give numbers of shape [frames, {', '.join(map(str, shape))}]."
        )
    if len(table) < 2:
        raise ValueError(f"{path} has {len(table)} frame in {key}; a motion needs at least 2.")
    for index in np.argwhere(~(abs(table) < 1e6))[:1]:
        raise ValueError(
            f"{path} has {table[tuple(index)]} in frame {index[0]} of {key}; mend or cut it."
        )
    return table.astype(float)


def _check_hip(path: Path, from_pelvis: np.ndarray, root: np.ndarray) -> None:
    offset = BODIES[BODY_NAMES.index("right_thigh")].offset
    turned = np.cross(root[:, 1:], offset) + root[:, :1] * offset
    miss = np.linalg.norm(offset + 2 * np.cross(root[:, 1:], turned) - from_pelvis, axis=1)
    if np.median(miss) > 0.01:
        raise ValueError(
            f"{path} has right_thigh {np.median(miss):.2g} m from where its pelvis puts it; "
            "use this skeleton, metres, and quaternions as (w, x, y, z)."
        )
