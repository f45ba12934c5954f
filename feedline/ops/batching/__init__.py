"""Ops that make batches of rows."""
