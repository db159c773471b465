# Compiling is most of its time, so it does without what is slow to compile: shuffling,
# normalisers, clipping and orthogonal weights.
algorithm: ppo
env: purerl/CartPole
total_timesteps: 102_400
num_envs: 16
num_steps: 16
num_epochs: 8
num_minibatches: 1
hidden_sizes: [32]
initialization: uniform
learning_rate: 0.02
schedules: {learning_rate: linear}
max_grad_norm: null
gae_lambda: 0.8
entropy_coef: 0.01
normalize_obs: false
normalize_value: false
num_logs: 40
quick_compile: true
