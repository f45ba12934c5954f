"""The dataset classes that start a pipeline."""
