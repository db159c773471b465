"""Simulators outside JAX, each as a `HostEnv`, and keeping them apart."""
