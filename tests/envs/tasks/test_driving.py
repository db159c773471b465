import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from benchmarks.driving import drive_every_vehicle, nearest_safe_speed
from purerl.envs.tasks.driving import foresight, sensing
from purerl.envs.tasks.driving.env import Driving
from purerl.envs.tasks.driving.generated import routes
from purerl.envs.tasks.driving.scene import Scene, Track, Vehicles, chase, move
from purerl.envs.tasks.driving.sensing import rectangles_touch
from purerl.envs.tasks.driving.speeds import TargetSpeeds
from tests.probes import slow

KEY = jax.random.key(0)
SPEEDS = (0, 1, 2, 4, 6, 8, 10)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def vehicle(x, y, heading, speed=0.0, curvature=0.0):
    return Vehicles(*jnp.float32([x, y, heading, curvature, speed, 0, 4, 2, *[0] * 6]))


def straight(x, speed, frames=60, y=0.0, first_frame=0):
    distance = 0.1 * speed * np.arange(frames)
    path = np.stack([distance, x + distance, np.full(frames, y), np.zeros(frames)], -1)
    return Track(first_frame, (4, 2), distance, np.full(frames, float(speed)), path)


def road(*tracks, stop_on_collision=True, limit=400):
    return Driving(Scene([tracks]), "compact", stop_on_collision, limit)


def with_options(env, predictor="circle", brake_steps=0, abort=True, foresight=0):
    return TargetSpeeds(env, SPEEDS, (5,), predictor, brake_steps, abort, 0.0, foresight)


def test_dynamics_and_tracking():
    close(move(10, np.float32(5), 2), (10.51, 5.2))
    close(move(10, np.float32(0.5), -10), (10.025, 0))
    close(chase(0, 5, 0.6), 0.4878)


@pytest.mark.parametrize(
    ("speed", "target", "action", "after"), [(3, 6, 0.6, (2.25, 6)), (8, 0, -1, (2.75, 3))]
)
def test_plans(speed, target, action, after):
    env = with_options(road(straight(0, speed)))
    state, step = jax.jit(lambda: env.step(KEY, env.start(0)[0], SPEEDS.index(target)))()
    close(step.extras["features"]["action"], np.full((5, 1), action))
    close((state.inner.ego.distance, state.inner.ego.speed), after)
    assert step.duration == 5


def test_rectangles():
    touching = [(3.9, 0, 0), (2.9, 0, math.pi / 2), (2.5, 1.8, -math.pi / 4)]
    apart = [(4.1, 0, 0), (3.1, 0, math.pi / 2), (3, 2, -math.pi / 4), (0, 3, 0)]
    others = jax.tree.map(lambda *x: np.array(x), *(vehicle(*x) for x in touching + apart))
    assert jax.jit(rectangles_touch)(vehicle(0, 0, 0), others).tolist() == [True] * 3 + [False] * 4


def test_lidar():
    north = math.pi / 2
    others = [(10, 30, north, 3), (10, 45, north, 3), (6, 23, 0, 4, 0.05), (10, -40, north, 5)]
    others = jax.tree.map(lambda *x: np.array(x), *(vehicle(*x) for x in others))
    seen = jax.jit(sensing.scan)(vehicle(10, 20, north, 5), others, np.ones(4, bool))
    close(seen[3:5], [(10, 0, -2, 0, 0, 0), (5, 0.9273, -5, -4, -1.5708, 0.05)])
    close(np.array(seen)[[1, 2, 5]], [(50, x, 0, 0, 0, 0) for x in (-2.5133, -1.2566, 2.5133)])
    scaled = sensing.normalized(seen)
    close(scaled[::4], [(0.505, 0.51, 0.25, 0.75, 0.5, 0), (0.1, 0.6476, 0.375, 0.4, 0.25, 0.75)])
    close(sensing.as_set(seen)[3], (0.25, 0.5, 0.1, 0.6, 0.8, 0.375))
    close(sensing.as_compact(seen)[np.array([0, 1, 8, 9])], (0.25, 0.5, 0.1, 0.375))


@pytest.mark.parametrize(
    ("gap", "options", "mask"),
    [
        (7.2, {}, "1111000"),
        (9, {}, "1111111"),
        (5.5, {}, "1000000"),
        (7.2, {"brake_steps": 5}, "1110000"),
        (9, {"brake_steps": 5}, "1111000"),
        (7.2, {"predictor": "rectangle"}, "1111100"),
    ],
)
def test_the_mask_before_a_parked_car(gap, options, mask):
    env = with_options(road(straight(0, 6), straight(gap, 0)), **options)
    obs = jax.jit(env.start)(0)[1]
    assert "".join(str(int(x)) for x in obs["action_mask"]) == mask


@pytest.mark.parametrize(("abort", "steps"), [(True, 2), (False, 5)])
def test_an_option_is_aborted_when_a_vehicle_appears_in_its_way(abort, steps):
    env = with_options(road(straight(0, 6), straight(7.3, 0, first_frame=2)), abort=abort)
    _, step = jax.jit(lambda: env.step(KEY, env.start(0)[0], 4))()
    assert step.duration == steps
    assert step.extras["features_valid"].tolist() == [True] * steps + [False] * (5 - steps)
    close(step.extras["distance"], 0.6 * steps)


def test_the_gap_is_negative_just_where_rectangles_touch():
    x, y, heading, own = np.random.default_rng(0).uniform(-5, 5, (4, 1000)).astype("f")
    pair = [
        vehicle(0, 0, 0)._replace(x=x * n, y=y * n, heading=h) for n, h in [(0, own), (1, heading)]
    ]
    boxes = [
        foresight.Rectangle(v.x, v.y, np.cos(v.heading), np.sin(v.heading), 4, 2) for v in pair
    ]
    np.testing.assert_array_equal(
        jax.jit(foresight.gap)(*boxes) <= 0, jax.jit(rectangles_touch)(*pair)
    )


def test_margins_before_a_parked_car():
    env = with_options(road(straight(0, 6), straight(12, 0)), foresight=20)
    margins = jax.jit(env.start)(0)[1]["margins"]
    # At 6 m/s for 0.5 s and then braking, it has gone 5.97 m by 1.4 s. The bumpers start 8 m
    # apart, and a second counts as half a metre.
    close(margins[4, 0], 8 - 5.97 - foresight._LEAST_GAP + 1.4 / 2)
    assert (margins[4, 1:] < 0).all()


def test_with_foresight_it_runs_from_a_follower_where_the_plain_mask_stops():
    cars = road(straight(0, 6), straight(-4.4, 9))
    masks = [jax.jit(with_options(cars, foresight=n).start)(0)[1]["action_mask"] for n in (0, 20)]
    assert [np.flatnonzero(mask).tolist() for mask in masks] == [[0], [6]]


def test_foresight_heeds_a_car_whose_track_ends_and_not_one_in_the_next_lane():
    def mask(other):
        env = with_options(road(straight(0, 8), other), foresight=48)
        return jax.jit(env.start)(0)[1]["action_mask"].tolist()

    assert mask(straight(12, 1, frames=3)) == mask(straight(12, 1)) != [True] * 7
    assert mask(straight(0, 8, y=3.2)) == [True] * 7


def test_progress_is_against_the_speed_at_entry():
    env = Driving(Scene([[straight(0, 5)]]), "compact", True, 400, sees_progress=True)
    rows = purerl.rollout(env, lambda obs, key: -jnp.ones(1), KEY, 2)
    close(rows.next_obs["progress"][:, 0], [(-1, 0.05, 29.05), (-2, 0.2, 28.7)])
    close(rows["features"]["obs"]["progress"][:, :, 0], rows.obs["progress"])


def test_abort_looks_no_further_than_the_plan():
    # The circles would touch one step after the plan's last.
    env = with_options(road(straight(0, 6), straight(7.6, 0)))
    assert jax.jit(lambda: env.step(KEY, env.start(0)[0], 4))()[1].duration == 5


@pytest.mark.parametrize(
    ("others", "options", "outcome", "length", "terminated"),
    [
        ([straight(20, 0)], {}, "collided", 17, True),
        ([straight(20, 0)], {"stop_on_collision": False}, "collided", 59, False),
        ([straight(0, 0, y=9), straight(1, 0, y=9)], {}, "completed", 59, False),
        ([], {"limit": 7}, "timed_out", 7, False),
    ],
)
def test_a_drive_has_one_outcome_and_only_the_egos_collision_is_terminal(
    others, options, outcome, length, terminated
):
    env = road(straight(0, 9.9), *others, **options)
    rows = purerl.rollout(env, lambda obs, key: jnp.full(1, 1e-5), KEY, length)
    assert np.flatnonzero(rows.terminated | rows.truncated).tolist() == [length - 1]
    assert rows.terminated[-1, 0] == terminated
    sums = {name: rows[name].sum() for name in ("completed", "collided", "timed_out")}
    assert sums == dict.fromkeys(sums, 0) | {outcome: 1}
    assert np.isfinite(rows.next_obs).all()


def test_the_position_error_is_the_root_mean_square():
    env = road(straight(0, 5), limit=2)
    rows = purerl.rollout(env, lambda obs, key: jnp.ones(1), KEY, 2)
    close(rows["position_error"].sum(), math.sqrt((0.05**2 + 0.2**2) / 2))


@pytest.mark.slow
def test_an_ego_never_sees_another_recording():
    scene = Scene([[straight(0, 10, 12)], [straight(0, 1, 30), straight(4, 0, 30)]])
    env = Driving(scene, "compact", True, 400)
    rows = purerl.rollout(env, lambda obs, key: -jnp.ones(1), KEY, 20)
    np.testing.assert_array_equal(rows.next_obs[..., 2::2], 1)


@pytest.mark.parametrize(
    ("name", "lengths"), [("Roundabout", [73, 97, 121]), slow("Crossroads", [80, 90, 94])]
)
def test_generated_traffic_and_its_scripted_baselines(name, lengths):
    assert [round(path[-1, 0]) for path in routes(name.lower())] == lengths * 4

    def collisions(choose, **options):
        env = purerl.make_env(f"purerl/{name}", plan_noise=0.0, **options)
        return drive_every_vehicle(env, choose)["collided"].mean()

    plain = purerl.make_env(f"purerl/{name}", target_speeds=None)
    expert = drive_every_vehicle(plain, lambda state, obs: plain.expert_action(state))
    assert expert["completed"].tolist() == [1] * 150
    assert expert["position_error"].max() < 0.1
    assert plain.expert_metrics["expert_return"] == pytest.approx(
        0.1 * float(expert["distance"].mean()), 0.01
    )

    assert collisions(lambda state, obs: jnp.zeros(1), target_speeds=None) > 0.2
    unmasked = collisions(lambda state, obs: 5, predictor=None)
    assert unmasked > 0.3
    assert collisions(nearest_safe_speed, brake_steps=0) < unmasked
    assert collisions(nearest_safe_speed) < unmasked / 2


def test_demonstrations_are_the_steps_that_the_expert_takes():
    env = road(straight(0, 6, 30), straight(9, 3, 30, y=4))
    drawn = jax.jit(env.demonstrations, static_argnums=1)(KEY, 20)
    taken = purerl.rollout(env, lambda obs, key: jnp.zeros(1), KEY, 30)["features"]
    distances = abs(drawn["obs"][:, None] - taken["obs"].reshape(-1, 5, 6)).max((2, 3))
    assert distances.min(1).max() < 1e-4
    assert len(set(distances.argmin(1).tolist())) > 10
    close(drawn["action"], 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"predictor": "circles"}, "Did you mean 'circle'"),
        ({"target_speeds": [0, -1]}, r"target_speeds\[1\] is -1"),
        ({"scene_seed": 1.5}, "scene_seed is 1.5"),
        ({"option_steps": 500}, "at most 100"),
        ({"foresight_steps": 5}, "more than the longest of option_steps"),
        ({"trakcs": "x"}, "Did you mean 'tracks'"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_env("purerl/Roundabout", **options)
