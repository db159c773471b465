algorithm: ppo
env: gymnax/Breakout-MinAtar
total_timesteps: 9_830_400
num_envs: 64
num_steps: 64
num_epochs: 2
num_minibatches: 8
hidden_sizes: [128, 64]
activation: relu
learning_rate: 2e-3
gae_lambda: 0.8
entropy_coef: 0.05
schedules: {learning_rate: linear}
