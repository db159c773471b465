preset: amp-humanoid-walk-small
env_options.motions: run
total_timesteps: 9_216_000
fixed_deviation: 0.09
