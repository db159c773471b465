"""Who hit whom in a driver's collisions, and whether any option would have avoided them."""

import argparse

import jax
import jax.numpy as jnp
import numpy as np

import purerl
from benchmarks.table import print_table
from purerl.envs.tasks.driving.sensing import in_frame_of, rectangles_touch

NOTICE, AFTERWARDS, JUST_APPEARED = 15, 10, 10  # In steps.
KEY = jax.random.key(0)


def drives(env, policy):
    """For each vehicle as the ego: the state before each decision, and at the drive's end."""

    def drive(vehicle):
        def decide(loop, _):
            state, obs, is_over = loop
            after, outcome = env.step(KEY, state, policy(obs))
            ended = outcome.terminated | outcome.truncated
            following = jax.tree.map(
                lambda *pair: jnp.where(is_over, *pair), loop, (after, outcome.obs, ended)
            )
            return following, state

        (last, *_), states = jax.lax.scan(
            decide, (*env.start(vehicle), False), length=env.max_episode_steps
        )
        return states, last

    return jax.jit(jax.vmap(drive))(env.scene.egos)


def kind(env, state):
    """An index into KINDS."""
    ego = state.ego
    others, present = env.others(ego, state.traffic)
    other = jax.tree.map(lambda x: x[(present & rectangles_touch(ego, others)).argmax()], others)
    first = env.scene.row(env.scene.recorded_row(other.id, 0))
    is_same_way = jnp.cos(other.heading - ego.heading) > np.cos(np.radians(45))
    is_behind = in_frame_of(ego, other.x - ego.x, other.y - ego.y)[0] < 0
    is_new = other.frame - first.frame < JUST_APPEARED
    return jnp.array([is_new, is_same_way & is_behind, is_same_way, ego.speed < 2, True]).argmax()


KINDS = (
    "hit by a vehicle that had just appeared",
    "hit from behind",
    "ran into the one ahead",
    "hit from the side, at under 2 m/s",
    "met crossing traffic, at speed",
)


def escapes(env, states, last):
    """From 1.5 s before: which options, held in the true traffic, last until 1 s after."""
    index = jnp.maximum((states.time <= last.time - NOTICE).sum() - 1, 0)
    start = jax.tree.map(lambda x: x[index], states)

    def holds(option):
        def step(loop, index):
            inner, action = loop
            action = jnp.where(
                index % jnp.array(env.lengths)[option] == 0, env.plan(inner, option)[0], action
            )
            inner, _ = env.env.step(KEY, inner, action)
            counts = (inner.time <= last.time + AFTERWARDS) & (
                inner.ego.distance <= inner.ego.path_length
            )
            return (inner, action), inner.has_collided & counts

        indices = jnp.arange(NOTICE + max(env.lengths) + AFTERWARDS)
        return ~jax.lax.scan(step, (start.inner, jnp.zeros(1)), indices)[1].any()

    clear = jax.vmap(holds)(jnp.arange(len(env.lengths)))
    return clear.any(), (clear & start.mask).any()


def classify(env, policy):
    states, last = drives(env, policy)
    hit = np.asarray(last.inner.has_collided)
    states, last = jax.tree.map(lambda x: x[hit], (states, last))
    kinds = np.asarray(jax.jit(jax.vmap(lambda x: kind(env, x)))(last.inner))
    avoidable, allowed = jax.jit(jax.vmap(lambda *x: escapes(env, *x)))(states, last)
    columns = {
        "collisions": np.ones(len(kinds), bool),
        "with no choice left at the end": last.allowed.sum(-1) == 1,
        "an option would have avoided it": avoidable,
        "and the mask allowed one": allowed,
    }
    print_table(
        [
            {f"of {len(hit)} drives": name}
            | {column: str(np.asarray(x)[kinds == index].sum()) for column, x in columns.items()}
            for index, name in enumerate(KINDS)
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a trained driver, whose options are masked")
    parser.add_argument("--scene-seeds", type=int, nargs="+", default=[100, 101, 102])
    args = parser.parse_args()
    cfg, state = purerl.load(args.folder)
    env = purerl.make_env(cfg.env, **{**cfg.env_options, "scene_seed": args.scene_seeds})
    classify(env, purerl.make_policy(cfg, state))


if __name__ == "__main__":
    main()
