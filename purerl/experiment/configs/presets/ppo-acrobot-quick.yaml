# Compiling is most of its time, so it does without what is slow to compile: shuffling,
# normalisers, clipping and orthogonal weights.
algorithm: ppo
env: purerl/Acrobot
total_timesteps: 51_200
num_envs: 16
num_steps: 16
num_epochs: 8
num_minibatches: 1
hidden_sizes: [32]
initialization: uniform
learning_rate: 0.02
schedules: {learning_rate: linear}
max_grad_norm: null
gamma: 0.98
gae_lambda: 0.9
normalize_obs: false
normalize_value: false
num_logs: 20
quick_compile: true
