algorithm: pqn
env: jaxmarl/SMAX_2s3z
total_timesteps: 2_048_000
num_logs: 20
num_envs: 64
num_steps: 32
num_epochs: 2
num_minibatches: 8
hidden_sizes: [128, 128]
learning_rate: 1e-3
q_lambda: 0.85
exploration_fraction: 0.1
epsilon_end: 0.02
schedules: {learning_rate: linear}
