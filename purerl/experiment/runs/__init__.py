"""A managed run, and its folder."""
