"""The ops of `PerFileDataset` and `ImageTableDataset`, and the lists of files that they read."""
