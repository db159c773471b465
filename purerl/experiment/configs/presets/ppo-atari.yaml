# CleanRL's settings. The last convolution spans its input, so it is the shared layer of 512 units.
algorithm: ppo
env: atari/Pong
total_timesteps: 10_000_000
num_envs: 8
num_steps: 128
num_epochs: 4
num_minibatches: 4
conv_layers: [[32, 8, 4], [64, 4, 2], [64, 3, 1], [512, 7, 1]]
hidden_sizes: []
activation: relu
normalize_obs: false
scale_pixels: true
normalize_value: false
learning_rate: 2.5e-4
clip_ratio: 0.1
clip_value: 0.1
entropy_coef: 0.01
value_coef: 0.25  # Its 0.5, of half the squared error.
schedules: {learning_rate: linear}
