"""The data that ops exchange: blocks, their values and keys, and their form in Arrow."""
