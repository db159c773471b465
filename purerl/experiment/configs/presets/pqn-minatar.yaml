# The paper's settings, with Adam for its RAdam.
algorithm: pqn
env: gymnax/Breakout-MinAtar
total_timesteps: 9_998_336
num_envs: 128
num_steps: 32
num_epochs: 2
num_minibatches: 32
conv_layers: [[16, 3, 1]]
hidden_sizes: [128]
normalize_obs: false
learning_rate: 5e-4
q_lambda: 0.65
exploration_fraction: 0.1
schedules: {learning_rate: linear}
