preset: amp-humanoid-run
env_options: {motions: walk}
