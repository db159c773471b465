algorithm: ppo
env: purerl/Factory
total_timesteps: 4_096_000
num_envs: 64
num_steps: 64
num_epochs: 2
num_minibatches: 8
recurrent: gru
hidden_sizes: [64]
activation: relu
learning_rate: 2e-3
gae_lambda: 0.9
entropy_coef: 0.02
schedules: {learning_rate: linear}
