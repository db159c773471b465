"""From a privileged teacher to a student with late actions and noisy sensors. It resumes."""

import argparse
from pathlib import Path

import jax
import numpy as np

import purerl
from benchmarks.aids import described
from benchmarks.table import print_table

KEY, EPISODES = jax.random.key(0), 512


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
    return {name: purerl.evaluate(*x, KEY, EPISODES) for name, x in policies.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[300, 301, 302])
    parser.add_argument("--out", type=Path, default=Path("build/quadruped"))
    args = parser.parse_args()
    seeds = [one_seed(args.out / str(seed), seed) for seed in args.seeds]
    returns = {name: np.array([x[name].returns.mean() for x in seeds]) for name in seeds[0]}
    print_table(
        [
            {
                "policy": name,
                "return": described(own),
                "% of the teacher's": described(100 * own / returns["teacher"]),
                "success": described([x[name].extras["success"].mean() for x in seeds]),
            }
            for name, own in returns.items()
        ]
    )


if __name__ == "__main__":
    main()
