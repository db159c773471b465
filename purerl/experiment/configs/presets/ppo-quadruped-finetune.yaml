# Goes on from the student of distill-quadruped. Give --checkpoint.
algorithm: ppo
env: purerl/Quadruped
env_options:
  push: 0.7
  Randomize: {friction: [0.4, 1.2], payload: [-1.0, 3.0], motor_strength: [0.8, 1.2]}
  ActionDelay: [0, 1]
  ObservationNoise: {sensors: 0.02}
  History: {sensors: 5}
total_timesteps: 409_600
critic_warmup: 61_440
num_envs: 64
num_steps: 32
num_epochs: 5
num_minibatches: 4
hidden_sizes: [128, 64]
activation: elu
gamma: 0.97
learning_rate: {actor: 2e-4, critic: 1e-3}
num_logs: 20
schedules: {learning_rate: linear}
