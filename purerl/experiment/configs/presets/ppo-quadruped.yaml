# A teacher: it sees its velocity and its body's properties, and is shoved harder as it succeeds.
algorithm: ppo
env: purerl/Quadruped
env_options:
  push: 0.7
  Randomize: {friction: [0.4, 1.2], payload: [-1.0, 3.0], motor_strength: [0.8, 1.2]}
  ActionDelay: [0, 1]
obs_groups: {actor: [command, privileged, sensors]}
total_timesteps: 1_024_000
num_envs: 64
num_steps: 32
num_epochs: 5
num_minibatches: 4
hidden_sizes: [128, 64]
activation: elu
learning_rate: 6e-4
gamma: 0.97
initial_deviation: 0.5
num_logs: 50
schedules:
  learning_rate: linear
  env_options.push: {kind: metric, metric: episode_return, threshold: 150, stages: 10}
