algorithm: ppo
env: playground/CheetahRun
total_timesteps: 49_938_432
num_envs: 4096
num_steps: 32
num_epochs: 8
num_minibatches: 8
hidden_sizes: [256, 256]
entropy_coef: 0.003
schedules: {learning_rate: linear}
