"""Several runs at once, and one run on several devices."""
