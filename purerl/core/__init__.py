"""Types, spaces, steps and the config base. Imports nothing else of purerl."""
