# The authors' settings, with rewards scaled to fit the critics' range. It wants an accelerator.
algorithm: fasttd3
env: playground/CheetahRun
total_timesteps: 102_400_000
num_envs: 1024
gamma: 0.97
buffer_size: 10_485_760
batch_size: 32_768
learning_starts: 10_240
hidden_sizes: [512, 256, 128]
critic_hidden_sizes: [1024, 512, 256]
learning_rate: 3e-4
compute_dtype: bfloat16
