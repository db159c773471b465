algorithm: ppo
env: gymnax/Breakout-MinAtar
total_timesteps: 9_994_240
num_envs: 256
num_steps: 32
num_epochs: 4
num_minibatches: 8
conv_layers: [[16, 3, 1]]
hidden_sizes: [128]
activation: relu
normalize_obs: false
learning_rate: 3e-3
gae_lambda: 0.9
entropy_coef: 0.04
schedules: {learning_rate: linear}
