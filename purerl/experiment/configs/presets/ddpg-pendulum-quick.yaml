# Starting is most of its time, so it is small and does without what is slow to compile.
algorithm: ddpg
env: purerl/Pendulum
total_timesteps: 48_000
num_envs: 16
num_steps: 1
gradient_steps: 1
batch_size: 64
learning_starts: 800
n_step: 3
hidden_sizes: [32, 32]
learning_rate: 1e-2
gamma: 0.97
tau: 0.05
exploration_noise: 0.4
schedules: {learning_rate: linear}
normalize_obs: false
num_logs: 60
quick_compile: true
