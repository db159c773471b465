# CleanRL's settings.
algorithm: ppo
env: gymnasium/HalfCheetah-v4
total_timesteps: 1_000_000
num_envs: 1
num_steps: 2048
num_epochs: 10
num_minibatches: 32
learning_rate: 3e-4
clip_value: 0.2
value_coef: 0.25
normalize_value: false
normalize_reward: true
schedules: {learning_rate: linear}
