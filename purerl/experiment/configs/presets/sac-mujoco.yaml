# The paper's sizes, with quicker learning rates and targets.
algorithm: sac
env: gymnasium/HalfCheetah-v4
total_timesteps: 1_000_000
buffer_size: 1_000_000
batch_size: 256
learning_starts: 5_000
hidden_sizes: [256, 256]
learning_rate: 1e-3
tau: 0.02
