# Half the frame's side and a small network, for two cores.
algorithm: ppo
env: atari/Pong
env_options: {img_height: 42, img_width: 42}
total_timesteps: 614_400
num_logs: 20
num_envs: 16
num_steps: 32
num_epochs: 3
num_minibatches: 4
conv_layers: [[16, 4, 2], [16, 4, 2], [128, 9, 1]]
hidden_sizes: []
activation: relu
learning_rate: 1e-3
gamma: 0.98
gae_lambda: 0.9
entropy_coef: 0.01
schedules: {learning_rate: {kind: linear, end: 0.4}}
