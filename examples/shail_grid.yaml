# SHAIL's grid search of 48 drivers, ranked by collisions: purerl sweep examples/shail_grid.yaml
preset: shail-reference
metric: env/final/collided
direction: min
grid:
  hidden_sizes: [[20, 20], [20, 20, 20], [40, 40], [40, 40, 40]]
  discriminator_row_sizes: [[10, 10, 10], [10, 10, 10, 10]]
  discriminator_hidden_sizes: [[10], [10, 10]]
  env_options:
    - {brake_steps: 0, target_speeds: [0, 1, 2, 4, 6, 8, 10], option_steps: [5]}
    - {brake_steps: 0, target_speeds: [0, 1, 2, 5, 7.5, 10], option_steps: [5, 10]}
    - {brake_steps: 0, target_speeds: [0, 3, 10], option_steps: [5, 10, 20]}
critic_hidden_sizes: [50, 50]
