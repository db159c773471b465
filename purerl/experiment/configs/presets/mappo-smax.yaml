algorithm: ppo
env: jaxmarl/SMAX_2s3z
env_options: {world_state: true}
total_timesteps: 1_024_000
num_logs: 20
num_envs: 64
num_steps: 32
num_epochs: 2
num_minibatches: 4
hidden_sizes: [128, 64]
activation: relu
learning_rate: 2e-3
gae_lambda: 0.9
entropy_coef: 0.003
schedules: {learning_rate: linear}
