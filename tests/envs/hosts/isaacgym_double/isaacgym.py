import sys

assert "torch" not in sys.modules, "PyTorch was imported before isaacgym modules."
print("Importing module 'gym_38'")
