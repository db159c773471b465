"""Environments: the registry, the suites' adapters, checking and batching."""
