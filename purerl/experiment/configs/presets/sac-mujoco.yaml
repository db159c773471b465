# The paper's sizes, with CleanRL's learning rates and warm-up.
algorithm: sac
env: gymnasium/HalfCheetah-v4
total_timesteps: 1_000_000
buffer_size: 1_000_000
batch_size: 256
learning_starts: 5_000
hidden_sizes: [256, 256]
learning_rate: {actor: 3e-4, critic: 1e-3, temperature: 1e-3}
normalize_obs: false
