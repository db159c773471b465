algorithm: ddpg
env: gymnax/Pendulum-v1
total_timesteps: 15_000
learning_rate: 3e-3
n_step: 3
schedules: {learning_rate: linear}
