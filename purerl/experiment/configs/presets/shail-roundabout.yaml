algorithm: gail
env: purerl/Roundabout
env_options:
  scene_seed: [0, 1, 2, 3, 4, 5, 6, 7]
  observation: lidar
  target_speeds: [0, 2, 4, 5, 6, 7, 8, 9, 11]
  foresight_steps: 48
  sees_progress: true
total_timesteps: 512_000
num_envs: 128
num_steps: 32
gae_lambda: 0.9
entropy_coef: 0.01
gamma: 0.99
discriminator_batch_size: 512
task_reward_coef: 0.005  # It costs half a point a step to be within 6 m of another vehicle.
imitation_reward: positive
action_noise: 0.3
schedules: {learning_rate: linear}
