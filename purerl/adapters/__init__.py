"""Simulators outside JAX, each as a `HostEnv`."""
