algorithm: ppo
env: gymnax/CartPole-v1
total_timesteps: 204_800
# With the default horizons, about one seed in 16 falls away after it has reached 500.
gamma: 0.995
gae_lambda: 0.99
schedules: {learning_rate: linear}
