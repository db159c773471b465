# A small SAC, for a quarter of an hour on two cores.
algorithm: sac
env: gymnasium/HalfCheetah-v4
total_timesteps: 750_000
num_logs: 75
num_envs: 4
target_entropy: 0  # With the usual, lower one, Hopper often learns only to stand.
n_step: 2
buffer_size: 750_000
batch_size: 128
learning_starts: 5_000
gradient_steps: 2
policy_delay: 2
tau: 0.02
hidden_sizes: [128, 128]
learning_rate: 2e-3
schedules: {learning_rate: {kind: linear, end: 0.1}}
