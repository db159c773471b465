algorithm: pqn
env: gymnax/Breakout-MinAtar
total_timesteps: 4_096_000
num_envs: 128
num_steps: 32
num_epochs: 2
num_minibatches: 16
hidden_sizes: [128, 64]
normalize_obs: false
q_lambda: 0.65
schedules: {learning_rate: linear}
