algorithm: gail
env: purerl/Roundabout
env_options: {scene_seed: [0, 1, 2, 3, 4, 5, 6, 7], observation: lidar}
total_timesteps: 3_072_000
num_envs: 128
num_steps: 32
gamma: 0.99
gae_lambda: 0.9
num_epochs: 4
num_minibatches: 8
entropy_coef: 0.01
discriminator_steps: 8
discriminator_batch_size: 512
action_noise: 0.1
schedules: {learning_rate: linear}
