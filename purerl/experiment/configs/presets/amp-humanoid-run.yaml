# skrl's configuration for Isaac Gym's HumanoidAMP. It wants an accelerator.
algorithm: amp
env: purerl/Humanoid
env_options: {motions: run}
total_timesteps: 327_680_000
num_envs: 4096
num_steps: 16
num_epochs: 6
num_minibatches: 2
num_logs: 500
learning_rate: 5e-5
max_grad_norm: null
value_coef: 2.5
hidden_sizes: [1024, 512]
activation: relu
initialization: uniform
fixed_deviation: 0.055023  # exp(-2.9)
squash_mean: true
discriminator_hidden_sizes: [1024, 512]
discriminator_steps: 12
discriminator_batch_size: 4096
buffer_size: 1_000_000
