"""One module per algorithm, with its config. Agents know no environment."""
