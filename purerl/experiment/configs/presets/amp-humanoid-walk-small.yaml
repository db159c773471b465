algorithm: amp
env: purerl/Humanoid
env_options: {motions: walk, substeps: 2, self_collision: false}
total_timesteps: 6_144_000
num_logs: 60
num_envs: 256
num_steps: 16
num_epochs: 3
num_minibatches: 4
gamma: 0.95
learning_rate: {actor: 2e-4, critic: 5e-4, discriminator: 2e-4}
max_grad_norm: 1
hidden_sizes: [256, 128]
activation: relu
fixed_deviation: 0.055023  # exp(-2.9)
discriminator_hidden_sizes: [256, 128]
discriminator_steps: 4
discriminator_batch_size: 256
buffer_size: 100_000
