"""The op of `PerFileDataset`, and the lists of files that it reads."""
