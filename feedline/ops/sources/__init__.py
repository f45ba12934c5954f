"""Sources: the ops that rows start from."""
