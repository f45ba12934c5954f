"""Views that pick and order the rows of one input: samplers, shards, shuffles and ranges."""
