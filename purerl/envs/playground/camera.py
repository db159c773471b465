"""Pictures of a MuJoCo model, through OpenGL."""

import atexit
import os
import warnings
from typing import Any

import mujoco
import numpy as np


class Camera:
    """The model's first camera, or a view of the whole scene if it has none."""

    def __init__(self, model: Any) -> None:
        self._model, self._data = model, mujoco.MjData(model)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # GLFW's, about the missing display.
                self._renderer = mujoco.Renderer(model, height=240, width=320)
        except Exception as error:  # Each of MuJoCo's back ends fails in its own way.
            raise ValueError(
                f"MuJoCo cannot draw, with MUJOCO_GL {os.environ.get('MUJOCO_GL', 'unset')}. "
                "Without a display, install libEGL or libOSMesa, and set MUJOCO_GL=egl or "
                "MUJOCO_GL=osmesa before Python starts."
            ) from error
        # Registered last, it runs first: before MuJoCo shuts OpenGL down.
        atexit.register(self._renderer.close)
        # Without a GPU, these two are most of a picture's cost.
        for effect in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self._renderer.scene.flags[effect] = False

    def picture(self, data: Any) -> np.ndarray:
        for name in ("qpos", "mocap_pos", "mocap_quat"):
            getattr(self._data, name)[:] = getattr(data, name)
        mujoco.mj_forward(self._model, self._data)
        self._renderer.update_scene(self._data, camera=0 if self._model.ncam else -1)
        return self._renderer.render()
