preset: amp-humanoid-run
env: isaaclab/IsaacContrib-Humanoid-AMP-Walk-Direct
env_options: {}
squash_mean: false
clip_value: 0.2
