# The options of SHAIL with no mask, and so with no abort.
algorithm: gail
env: purerl/Roundabout
env_options:
  scene_seed: [0, 1, 2, 3, 4, 5, 6, 7]
  observation: lidar
  target_speeds: [0, 2, 4, 5, 6, 7, 8, 9]
  predictor: null
total_timesteps: 2_048_000
num_envs: 128
num_steps: 32
gae_lambda: 0.9
entropy_coef: 0.01
gamma: 0.99
discriminator_batch_size: 512
imitation_reward: positive
action_noise: 0.3
schedules: {learning_rate: linear}
