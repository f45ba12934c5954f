"""From a torchvision dataset and its transforms to built-in ops, wherever those are known to do the same."""
