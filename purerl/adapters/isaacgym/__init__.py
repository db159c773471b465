"""Isaac Gym preview 4, which needs Python 3.8 and so runs in a worker process."""

from purerl.adapters.isaacgym.env import from_name

__all__ = ["from_name"]
