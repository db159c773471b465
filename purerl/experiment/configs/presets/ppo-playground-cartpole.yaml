algorithm: ppo
env: playground/CartpoleBalance
total_timesteps: 307_200
schedules: {learning_rate: linear}
