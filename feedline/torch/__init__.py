"""PyTorch's `DataLoader` on feedline: `from feedline.torch import DataLoader` is the only edit that a script needs."""

from feedline.torch.dataloader import DataLoader

__all__ = ["DataLoader"]
