"""Drives the quadruped in plain MuJoCo from an ONNX file, with neither JAX nor purerl's code.

purerl export runs/ppo-quadruped-finetune --history --out robot.onnx
python examples/drive_quadruped.py robot.onnx
"""

import importlib.util
import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import mujoco
import numpy as np
import onnxruntime

PACKAGE = Path(importlib.util.find_spec("purerl").origin).parent


def drive(file, speed=0.7, turn=0.0, seconds=5):
    """The mean forward speed, and whether it stayed up."""
    model = mujoco.MjModel.from_xml_path(str(PACKAGE / "envs/tasks/quadruped/quadruped.xml"))
    data, standing = mujoco.MjData(model), model.key("standing").qpos
    data.qpos[:] = standing
    policy = onnxruntime.InferenceSession(file)
    kept = [x for x in policy.get_inputs() if x.name.startswith("memory")]
    memory = {x.name: np.zeros((1, *x.shape[1:]), np.float32) for x in kept}

    speeds, frame = [], np.zeros((3, 3))
    for step in range(50 * seconds):
        mujoco.mju_quat2Mat(frame.ravel(), data.qpos[3:7])
        sensors = [
            -frame[2],
            0.25 * data.qvel[3:6],
            data.qpos[7:] - standing[7:],
            0.05 * data.qvel[6:],
        ]
        obs = {"obs.sensors": np.concatenate(sensors), "obs.command": [speed, turn]}
        inputs = {name: np.float32(x)[None] for name, x in obs.items()}
        action, *after = policy.run(None, inputs | memory | {"first": np.array([step == 0])})
        memory = dict(zip(memory, after, strict=True))

        data.ctrl[:] = standing[7:] + 0.5 * action[0]
        mujoco.mj_step(model, data, nstep=4)
        speeds.append(frame[:, 0] @ data.qvel[:3])
    return np.mean(speeds), data.qpos[2] > 0.15


if __name__ == "__main__":
    speed, is_up = drive(sys.argv[1])
    assert "jax" not in sys.modules
    print(f"Commanded 0.7 m/s, it walked at {speed:.2f} and {'stayed up' if is_up else 'fell'}.")
