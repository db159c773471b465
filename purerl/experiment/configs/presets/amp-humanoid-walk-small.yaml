algorithm: amp
env: purerl/Humanoid
env_options:
  motions: walk
  substeps: 2
  self_collision: false
  damping_ms: 30
  local_root: true
  zero_action: clips
  action_scale: 0.5
total_timesteps: 3_686_400
num_logs: 30
num_envs: 256
num_steps: 16
num_epochs: 3
num_minibatches: 4
gamma: 0.95
gae_lambda: 0.85
learning_rate: {actor: 2e-4, critic: 1e-3, discriminator: 4e-4}
max_grad_norm: 1
hidden_sizes: [256, 128]
activation: relu
fixed_deviation: 0.08
discriminator_hidden_sizes: [256, 128]
discriminator_steps: 4
discriminator_batch_size: 256
buffer_size: 100_000
schedules:
  learning_rate: {kind: linear, end: 0.3}
  fixed_deviation: {kind: linear, end: 0.5}
