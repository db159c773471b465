# SHAIL's published settings, on generated traffic. An iteration is one of its epochs.
algorithm: gail
env: purerl/Roundabout
env_options: {brake_steps: 0}
total_timesteps: 720_000
num_envs: 60
num_steps: 60
num_logs: 200
gamma: 0.997992  # For each simulator step, which is 0.99 for five.
gae_lambda: 0.9
hidden_sizes: [50, 50]
initialization: uniform
learning_rate: {actor: 3e-4, critic: 1e-3, discriminator: 1e-3}
max_grad_norm: null
num_minibatches: 1
num_epochs: 100
critic_epochs: 1000
value_coef: 1
discriminator_steps: 100
discriminator_batch_size: null
discriminator_row_sizes: [10, 10, 10]
discriminator_hidden_sizes: [10, 10]
discriminator_weight_decay: 1e-4
imitation_reward: positive
action_noise: 0.1
normalize_obs: false
normalize_value: false
normalize_features: false
