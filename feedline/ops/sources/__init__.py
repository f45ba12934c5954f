"""Sources whose rows come from the user's process: arrays and Python objects."""
