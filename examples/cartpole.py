"""Train PPO on CartPole over several seeds, and print what each learned."""

import jax

import purerl

cfg = purerl.PPOConfig(env="gymnax/CartPole-v1", total_timesteps=200_000)
result = purerl.train_seeds(cfg, 4, progress=True)
evaluation = jax.vmap(lambda state: purerl.evaluate(cfg, state, jax.random.key(0)))(result.state)

curves, scores = result.metrics["episode_return"], evaluation.returns.mean(1)
for seed, (curve, score) in enumerate(zip(curves, scores, strict=True)):
    print(f"seed {seed}: began at {curve[0]:.0f}, now evaluates to {score:.0f} of 500")
