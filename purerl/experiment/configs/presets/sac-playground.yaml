# Playground's own settings for DM Control.
algorithm: sac
env: playground/CartpoleSwingup
total_timesteps: 4_992_000
num_envs: 128
buffer_size: 4_194_304
batch_size: 512
learning_starts: 8_192
gradient_steps: 8
hidden_sizes: [256, 256]
critic_layer_norm: true
