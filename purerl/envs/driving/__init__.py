"""Driving among replayed traffic, after SHAIL (Jamgochian et al. 2022, arXiv:2204.01922)."""
