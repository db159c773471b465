# With a third of the usual power, PPO never finds the flag. Here the flag starts near the valley's
# floor, and moves up whenever episodes reach it.
algorithm: ppo
env: gymnax/MountainCarContinuous-v0
env_options: {goal_position: 0.45, power: 0.0005}
total_timesteps: 409_600
schedules:
  env_options.goal_position:
    {kind: metric, metric: episode_return, threshold: 50, start: -0.7, end: 1, stages: 17}
