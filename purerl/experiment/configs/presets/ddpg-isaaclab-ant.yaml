# skrl's configuration. Its noise has theta 0.15, and steps of deviation 0.1.
algorithm: ddpg
env: isaaclab/Isaac-Ant-Direct
env_options: {action_bounds: [-1, 1]}
total_timesteps: 10_240_000
num_envs: 64
hidden_sizes: [512, 256]
learning_rate: 5e-4
buffer_size: 1_024_000
batch_size: 4_096
learning_starts: 3_200
tau: 0.005
noise_correlation: 0.85
exploration_noise: 0.18983
schedules: {exploration_noise: {kind: linear, end: 0.01, until: 0.99}}
