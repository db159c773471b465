# The authors' sizes for Isaac Lab, with a smaller replay buffer to fit beside the simulator.
preset: fasttd3-playground
env: isaaclab/Isaac-Ant-Direct
env_options: {action_bounds: [-1, 1]}
total_timesteps: 409_600_000
num_envs: 4096
gamma: 0.99
learning_starts: 40_960
num_atoms: 251
