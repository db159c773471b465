algorithm: ppo
env: xminigrid/MiniGrid-DoorKey-5x5
total_timesteps: 204_800
num_logs: 20
num_envs: 64
num_steps: 32
num_minibatches: 4
learning_rate: 1e-3
normalize_advantages: false  # Before the first reward, it would magnify noise, and end exploring.
entropy_coef: 0.01
schedules: {learning_rate: linear}
