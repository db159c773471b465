algorithm: ppo
env: isaaclab/Isaac-Cartpole-Direct
env_options: {action_bounds: [-1, 1]}
total_timesteps: 163_840
num_envs: 64
num_steps: 16
num_epochs: 8
num_minibatches: 4
learning_rate: 2e-3
num_logs: 20
schedules: {learning_rate: linear}
