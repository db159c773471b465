"""Pictures of JaxMARL's tasks, each named for its package. Its own viewers write whole files."""

from typing import Any

import numpy as np

from purerl.envs.canvas import ACCENT, ALERT, GOOD, INK, Canvas


def mpe(env: Any, state: Any) -> np.ndarray:
    canvas = Canvas((-2, 2), (-2, 2), 400)
    for index in reversed(range(env.num_entities)):  # The agents come first, and go on top.
        name = env.agents[index] if index < len(env.agents) else ""
        color = ALERT if "adversary" in name else ACCENT if name else INK
        canvas.disc(state.p_pos[index], float(env.rad[index]), color)
    return canvas.pixels()


def smax(env: Any, state: Any) -> np.ndarray:
    units = getattr(state, "state", state)
    canvas = Canvas((0, env.map_width), (0, env.map_height), 400)
    for index in np.flatnonzero(units.unit_alive):
        kind, place = int(units.unit_types[index]), units.unit_positions[index]
        radius = float(env.unit_type_radiuses[kind])
        health = float(units.unit_health[index] / env.unit_type_health[kind])
        canvas.disc(place, radius, ACCENT if index < env.num_allies else ALERT)
        canvas.box(np.add(place, (0, radius + 0.3)), (1.5 * health, 0.2), GOOD)
    return canvas.pixels()
