algorithm: ppo
env: jumanji/Snake-v1
total_timesteps: 4_096_000
num_logs: 20
num_envs: 128
num_steps: 32
num_epochs: 2
activation: relu
gamma: 0.97
gae_lambda: 0.8
learning_rate: 3e-3
entropy_coef: 0.01
schedules: {learning_rate: linear}
