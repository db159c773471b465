# The noise of ddpg-isaaclab-ant, with sizes that suit two cores.
algorithm: ddpg
env: brax/ant
total_timesteps: 1_408_000
num_logs: 22
num_envs: 64
hidden_sizes: [256, 256]
learning_rate: 5e-4
buffer_size: 1_024_000
batch_size: 256
learning_starts: 3_200
gradient_steps: 4
n_step: 3
tau: 0.005
noise_correlation: 0.85
exploration_noise: 0.18983  # Steps of deviation 0.1, under that correlation.
schedules:
  exploration_noise: {kind: linear, end: 0.01, until: 0.99}
