"""Many seeds, placed in the fastest way for the machine."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from purerl.core import checks
from purerl.core.agent import Metrics
from purerl.core.config import Config
from purerl.training.loop import RunState, Train, TrainResult, make_train

Callback = Callable[[RunState, Metrics], bool | None]
