# Sizes that suit two cores.
algorithm: fasttd3
env: brax/ant
total_timesteps: 1_280_000
num_logs: 20
num_envs: 256
hidden_sizes: [128, 128]
critic_hidden_sizes: [256, 128]
num_atoms: 51
buffer_size: 1_024_000
batch_size: 256
learning_starts: 5_120
gradient_steps: 16
n_step: 3
learning_rate: 1.2e-3
exploration_noise: 0.2
