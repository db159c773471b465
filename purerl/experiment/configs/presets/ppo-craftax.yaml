# For a million steps on a CPU. The inventory's entries are tiny unless they are standardised.
algorithm: ppo
env: craftax/Craftax-Symbolic-v1
total_timesteps: 999_424
num_logs: 20
num_envs: 64
num_steps: 32
num_epochs: 2
num_minibatches: 4
hidden_sizes: [128, 128]
critic_hidden_sizes: [64, 64]
activation: relu
gamma: 0.97
gae_lambda: 0.7
learning_rate: 4e-4
entropy_coef: 0.01
schedules: {learning_rate: linear}
