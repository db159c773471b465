# hail-roundabout with no options: a Gaussian policy on the acceleration, at every step.
algorithm: gail
env: purerl/Roundabout
env_options:
  scene_seed: [0, 1, 2, 3, 4, 5, 6, 7]
  observation: lidar
  target_speeds: null
total_timesteps: 4_096_000
num_envs: 128
num_steps: 32
gamma: 0.99
discriminator_batch_size: 512
imitation_reward: positive
action_noise: 0.3
schedules: {learning_rate: linear}
