preset: amp-humanoid-run
env: isaacgym/HumanoidAMP
env_options: {}
