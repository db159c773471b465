"""Arrays in, arrays out: the mathematics, and the speed tricks behind plain names."""
