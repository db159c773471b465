preset: amp-humanoid-run
env_options: {motions: dance}
