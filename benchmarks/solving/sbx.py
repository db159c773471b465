"""SBX, with the settings that the Zoo has for Stable-Baselines3."""

import sbx

from benchmarks.solving.published import ZOO
from benchmarks.solving.sb3 import train_model


def train(task, name, seed, judge):
    train_model(getattr(sbx, name.upper()), task, ZOO[task][name], seed, judge)
