format: 1
algorithm: sac
env: gymnax/Pendulum-v1
env_options: {g: 3.7}
total_timesteps: 64
num_envs: 2
num_steps: 4
gamma: 0.99
learning_rate: 0.001
max_grad_norm: null
hidden_sizes: [4]
activation: relu
normalize_obs: true
networks: {}
optimizer: null
schedules:
  learning_rate: {kind: cosine, start: 1.0, end: 0.5, until: 1.0}
num_logs: 2
eval_episodes: 0
buffer_size: 32
batch_size: 8
learning_starts: 16
gradient_steps: 1
tau: 0.005
n_step: 1
prioritized: true
priority_exponent: 0.6
importance_exponent: 0.4
initial_temperature: 1.0
target_entropy: null
