"""The parts that agents learn with: gradient steps, replay, normalisers and exploration."""
