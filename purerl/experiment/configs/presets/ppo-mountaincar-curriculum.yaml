# The flag starts near the valley's floor, and moves up whenever most episodes reach it.
algorithm: ppo
env: gymnax/MountainCar-v0
env_options: {goal_position: 0.5}
total_timesteps: 409_600
schedules:
  env_options.goal_position:
    {kind: metric, metric: episode_return, threshold: -150, start: -0.7, end: 1, stages: 17}
