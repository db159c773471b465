# The authors' settings for a single environment.
algorithm: flashsac
env: gymnasium/HalfCheetah-v4
total_timesteps: 1_000_000
buffer_size: 1_000_000
batch_size: 512
learning_starts: 10_000
hidden_sizes: [128, 128]
critic_hidden_sizes: [256, 256]
learning_rate: 3e-4
schedules: {learning_rate: {kind: cosine, end: 0.5}}
