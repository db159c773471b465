# CleanRL's settings, with four emulators side by side for its four steps to an update.
algorithm: dqn
env: atari/Pong
total_timesteps: 10_000_000
num_envs: 4
conv_layers: [[32, 8, 4], [64, 4, 2], [64, 3, 1]]
hidden_sizes: [512]
normalize_obs: false
scale_pixels: true
learning_rate: 1e-4
buffer_size: 1_000_000
batch_size: 32
learning_starts: 80_000
n_step: 1
tau: 1.0
target_period: 250
double: false
dueling: false
epsilon_end: 0.01
exploration_fraction: 0.1
