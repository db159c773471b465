# The student of ppo-quadruped, with late actions and a history of noisy sensors. Give --teacher.
algorithm: distill
env: purerl/Quadruped
env_options:
  push: 0.7
  Randomize: {friction: [0.4, 1.2], payload: [-1.0, 3.0], motor_strength: [0.8, 1.2]}
  ActionDelay: [0, 1]
  ObservationNoise: {sensors: 0.02}
  History: {sensors: 5}
total_timesteps: 204_800
num_envs: 64
num_steps: 16
hidden_sizes: [128, 64]
activation: elu
num_logs: 20
schedules: {learning_rate: linear}
