"""The parts of the algorithms that imitate: demonstrations, and a learned reward."""
