# One of 4,096 ways down is rewarded, and each step towards it costs a little.
algorithm: ppo
env: gymnax/DeepSea-bsuite
env_options: {size: 12}
total_timesteps: 102_400
num_steps: 64
entropy_coef: 0.01
rnd_coef: 0.1
schedules: {learning_rate: linear}
