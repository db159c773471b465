preset: amp-humanoid-walk-small
env_options.motions: dance
total_timesteps: 9_216_000
gamma: 0.97
fixed_deviation: 0.07
