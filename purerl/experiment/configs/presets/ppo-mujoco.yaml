# The paper's networks, batches and epochs. Eight environments collect its 2,048 steps sooner.
algorithm: ppo
env: gymnasium/HalfCheetah-v4
total_timesteps: 999_424
num_envs: 8
num_steps: 256
num_epochs: 10
num_minibatches: 32
learning_rate: {actor: 3e-4, critic: 1e-3}
schedules: {learning_rate: linear}
