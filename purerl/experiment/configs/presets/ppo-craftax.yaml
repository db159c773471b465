algorithm: ppo
env: craftax/Craftax-Symbolic-v1
total_timesteps: 999_424
num_logs: 20
num_envs: 64
num_steps: 32
num_epochs: 2
num_minibatches: 4
hidden_sizes: [128, 128]
normalize_obs: false
gae_lambda: 0.8
learning_rate: 1e-3
entropy_coef: 0.01
schedules: {learning_rate: linear}
