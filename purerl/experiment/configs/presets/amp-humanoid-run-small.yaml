# On the style reward alone it settles into a jog, with hardly any flight.
preset: amp-humanoid-walk-small
env_options.motions: run
env_options.substeps: 3
env_options.commanded_speed: 3.5
env_options.max_turn: 0.0
total_timesteps: 6_144_000
task_reward_coef: 0.5
fixed_deviation: 0.09
