algorithm: bc
env: purerl/Roundabout
env_options:
  scene_seed: [0, 1, 2, 3, 4, 5, 6, 7]
  observation: set
  target_speeds: null
total_timesteps: 204_800
schedules: {learning_rate: linear}
