# The authors' sizes for Isaac Lab, with a smaller replay buffer to fit beside the simulator.
algorithm: fasttd3
env: isaaclab/Isaac-Ant-Direct
env_options: {action_bounds: [-1, 1]}
total_timesteps: 409_600_000
num_envs: 4096
gamma: 0.99
buffer_size: 10_485_760
batch_size: 32_768
learning_starts: 40_960
num_atoms: 251
hidden_sizes: [512, 256, 128]
critic_hidden_sizes: [1024, 512, 256]
learning_rate: 3e-4
compute_dtype: bfloat16
