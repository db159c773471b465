"""From a privileged teacher to a student with late actions and noisy sensors. It resumes."""

import argparse
from pathlib import Path

import jax
import numpy as np

import purerl
from benchmarks.aids import described
from benchmarks.table import print_table

KEY, EPISODES = jax.random.key(0), 256


def trained(cfg, folder, seed, state=None):
    purerl.run(cfg, folder, [seed], state=state, resume=True, progress=False)
    return purerl.load(folder)


def cloning(student, teacher):
    """As many labels and gradient steps as the student has, on states that the teacher reaches."""
    policy, env = purerl.make_policy(*teacher), purerl.make_env(student.env, **student.env_options)
    steps = student.total_timesteps // student.num_envs
    rows = purerl.rollout(
        env,
        lambda obs, _: policy(obs | {"sensors": obs["sensors"][-1]}),
        KEY,
        steps,
        student.num_envs,
    )
    labels = policy(rows["plain_obs"]["obs"])
    shared = ("env", "env_options", "hidden_sizes", "activation", "schedules", "max_grad_norm")
    pairs = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), {"obs": rows.obs, "action": labels})
    return purerl.BCConfig(
        **{name: getattr(student, name) for name in shared},
        demonstrations=jax.device_get(pairs),
        batch_size=student.num_envs * student.num_steps // student.num_minibatches,
        gradient_steps=student.num_epochs * student.num_minibatches,
        **{"num_envs": 1, "num_steps": 1, "total_timesteps": student.num_iterations},
    )


def one_seed(folder, seed):
    teacher = trained(purerl.preset("ppo-quadruped"), folder / "teacher", seed)
    distilling = purerl.preset("distill-quadruped").replace(teacher=folder / "teacher")
    student = trained(distilling, folder / "student", seed)
    tuned = trained(purerl.preset("ppo-quadruped-finetune"), folder / "tuned", seed, student[1])
    clone = trained(cloning(distilling, teacher), folder / "clone", seed)
    policies = {"teacher": teacher, "student": student, "fine-tuned": tuned, "offline clone": clone}
    mirror = purerl.make_env("purerl/Quadruped").mirror
    symmetric = purerl.preset("ppo-quadruped").replace(mirror=mirror)
    policies["symmetric teacher"] = trained(symmetric, folder / "symmetric", seed)
    return {name: measured(*x, mirror) for name, x in policies.items()}


def measured(cfg, state, mirror):
    def image(x, map):
        return x[..., np.array(map.get("order", range(x.shape[-1])))] * np.array(map["signs"])

    policy = purerl.make_policy(cfg, state)
    env = purerl.make_env(cfg.env, **cfg.env_options)
    obs = purerl.rollout(env, lambda obs, _: policy(obs), KEY, 250, 16).obs
    mirrored = policy({name: image(x, mirror["obs"][name]) for name, x in obs.items()})
    played = purerl.evaluate(cfg, state, KEY, EPISODES)
    return {
        "return": played.returns.mean(),
        "success": played.extras["success"].mean(),
        "difference": abs(mirrored - image(policy(obs), mirror["action"])).mean(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[300, 301, 302])
    parser.add_argument("--out", type=Path, default=Path("build/quadruped"))
    args = parser.parse_args()
    seeds = [one_seed(args.out / str(seed), seed) for seed in args.seeds]
    returns = {name: np.array([x[name]["return"] for x in seeds]) for name in seeds[0]}
    print_table(
        [
            {
                "policy": name,
                "return": described(own),
                "% of the teacher's": described(100 * own / returns["teacher"]),
                "success": described([x[name]["success"] for x in seeds]),
                "mirrored difference": described([x[name]["difference"] for x in seeds]),
            }
            for name, own in returns.items()
        ]
    )


if __name__ == "__main__":
    main()
