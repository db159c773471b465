# marl-factory-grid's A2C study: one-step targets, and a gradient step for every nine transitions.
algorithm: a2c
env: purerl/Factory
total_timesteps: 1_800_000
num_envs: 1
num_steps: 9
hidden_sizes: [96, 96]
critic_hidden_sizes: [96]
activation: elu
initialization: uniform
spectral_norm: true
learning_rate: 1e-3
max_grad_norm: null
gae_lambda: 0
policy_coef: 0.1
value_coef: 1
entropy_coef: 0.001
normalize_obs: false
normalize_value: false
normalize_advantages: false
