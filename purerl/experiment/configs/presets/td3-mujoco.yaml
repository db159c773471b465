# CleanRL's settings.
algorithm: td3
env: gymnasium/HalfCheetah-v4
total_timesteps: 1_000_000
buffer_size: 1_000_000
batch_size: 256
learning_starts: 25_000
hidden_sizes: [256, 256]
learning_rate: 3e-4
exploration_noise: 0.1
normalize_obs: false
