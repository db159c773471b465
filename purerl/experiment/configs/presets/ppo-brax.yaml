algorithm: ppo
env: brax/hopper
total_timesteps: 49_938_432
num_envs: 8192
num_steps: 16
num_epochs: 4
num_minibatches: 16
hidden_sizes: [256, 256]
learning_rate: 5e-4
schedules: {learning_rate: linear}
