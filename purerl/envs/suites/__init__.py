"""Suites of environments in JAX, each behind one adapter."""
