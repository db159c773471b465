algorithm: ppo
env: gymnax/CartPole-v1
total_timesteps: 204_800
# At the default of 0.95, about one seed in 16 falls away after it has reached 500.
gae_lambda: 0.99
schedules: {learning_rate: linear}
