# The paper's five critics. For Hopper it drops 5 quantiles of each.
algorithm: tqc
env: gymnasium/HalfCheetah-v4
total_timesteps: 1_000_000
buffer_size: 1_000_000
batch_size: 256
learning_starts: 10_000
hidden_sizes: [256, 256]
critic_hidden_sizes: [512, 512, 512]
num_critics: 5
learning_rate: 3e-4
normalize_obs: false
