# The paper's networks, batches and epochs. Eight environments collect its 2,048 steps sooner.
algorithm: ppo
env: gymnasium/HalfCheetah-v4
total_timesteps: 999_424
num_envs: 8
num_steps: 256
num_epochs: 10
num_minibatches: 32
gamma: 0.995  # At 0.99, a hopper that explores does not look far enough ahead to stay up.
initial_deviation: 0.5
learning_rate: {actor: 3e-4, critic: 1e-3}
schedules: {learning_rate: linear}
