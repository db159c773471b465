"""Functional reinforcement learning in JAX: a whole experiment as one compiled program."""

import lazy_loader

# Each name of `__init__.pyi` is imported at its first use, so `purerl --help` does not load JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
