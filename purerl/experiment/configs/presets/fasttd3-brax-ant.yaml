# Sizes that suit two cores.
algorithm: fasttd3
env: brax/ant
total_timesteps: 608_000
num_logs: 20
num_envs: 64
hidden_sizes: [128, 128]
critic_hidden_sizes: [256, 128]
num_atoms: 51
min_value: -2.0
buffer_size: 608_000
batch_size: 256
learning_starts: 5_120
gradient_steps: 14
n_step: 3
tau: 0.01
learning_rate: 8e-4
exploration_noise: 0.3
min_exploration_noise: 0.05
noise_correlation: 0.5
schedules:
  learning_rate: {kind: linear, end: 0.1}
  exploration_noise: {kind: linear, end: 0.2}
