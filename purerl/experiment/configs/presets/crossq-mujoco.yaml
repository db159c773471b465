# The paper's settings.
algorithm: crossq
env: gymnasium/HalfCheetah-v4
total_timesteps: 1_000_000
buffer_size: 1_000_000
batch_size: 256
learning_starts: 5_000
hidden_sizes: [256, 256]
critic_hidden_sizes: [2048, 2048]
