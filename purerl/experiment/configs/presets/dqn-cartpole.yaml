algorithm: dqn
env: gymnax/CartPole-v1
total_timesteps: 200_000
schedules: {learning_rate: linear}
