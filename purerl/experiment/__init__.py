"""The side effects: config files, run folders, checkpoints, logs, sweeps and plots."""
