algorithm: ppo
env: gymnax/CartPole-v1
total_timesteps: 204_800
schedules: {learning_rate: linear}
