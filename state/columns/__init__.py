"""The nodes and their use as NumPy columns, which the schedulers filter and score."""
