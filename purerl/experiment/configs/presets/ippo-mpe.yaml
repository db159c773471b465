algorithm: ppo
env: jaxmarl/MPE_simple_spread_v3
total_timesteps: 4_096_000
num_logs: 20
num_envs: 64
num_steps: 32
num_minibatches: 4
learning_rate: 1e-3
entropy_coef: 0.01
schedules: {learning_rate: linear}
