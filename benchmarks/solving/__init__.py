"""The time to a solved task. Each library has a module with `train(task, name, seed, judge)`."""
