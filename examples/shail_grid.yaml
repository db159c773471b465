# SHAIL's grid search: purerl sweep examples/shail_grid.yaml
# Each axis has its published value; add others. Points share a compiled program unless they differ
# in one of the last three.
preset: shail-reference
metric: env/final/completed
direction: max
grid:
  learning_rate.actor: [3e-4]
  actor_rate_decay: [1.0]
  clip_ratio: [0.2]
  learning_rate.critic: [1e-3]
  learning_rate.discriminator: [1e-3]
  discriminator_weight_decay: [1e-4]
  num_epochs: [100]
  critic_epochs: [1000]
  discriminator_steps: [100]
