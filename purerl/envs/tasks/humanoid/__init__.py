"""The humanoid of Adversarial Motion Priors, and the motion clips that it imitates."""
