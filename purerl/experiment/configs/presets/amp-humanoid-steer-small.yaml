preset: amp-humanoid-walk-small
env_options.motions: [walk, run]
env_options.commanded_speed: [1.0, 3.0]
total_timesteps: 9_216_000
gamma: 0.97
task_reward_coef: 2
fixed_deviation: 0.09
