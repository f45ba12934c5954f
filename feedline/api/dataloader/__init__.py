"""`mindspore.dataset.dataloader`: a loader of samples that are any Python objects, over `GeneratorDataset`."""
