algorithm: pqn
env: gymnax/CartPole-v1
total_timesteps: 307_200
schedules: {learning_rate: linear}
