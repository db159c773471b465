algorithm: ppo
env: gymnax/MountainCar-v0
total_timesteps: 409_600
rnd_coef: 1.0
