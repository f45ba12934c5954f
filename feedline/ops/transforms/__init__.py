"""The built-in functions of one row that `map` applies."""
