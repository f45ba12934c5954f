"""Feed the workers of Ray Train from one pipeline. It needs a running Ray cluster, "ray[train]" and PyTorch.

python examples/ray_train.py
"""

import numpy as np
import ray.train.torch
import torch

import feedline as ds

WORKERS = 2


def train():
    rank = ray.train.get_context().get_world_rank()
    model = ray.train.torch.prepare_model(torch.nn.Linear(3, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with ds.connect("line", rank).to_device(ray.train.torch.get_device()) as loader:
        for _ in range(3):
            for x, y in loader:
                loss = torch.nn.functional.mse_loss(model(x), y)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        state = loader.state_dict()  # it belongs in the checkpoint, beside the model's
    if rank == 0:
        print(f"epochs {state['epoch']}, weights {[round(w, 2) for w in model.module.weight[0].tolist()]}")


if __name__ == "__main__":
    ray.init(address="auto")
    x = np.random.default_rng(0).standard_normal((640, 3), np.float32)
    dataset = ds.NumpySlicesDataset({"x": x, "y": x @ np.float32([[1], [2], [3]])}).batch(16)
    scaling = ray.train.ScalingConfig(num_workers=WORKERS, use_gpu=ray.cluster_resources().get("GPU", 0) >= WORKERS)
    with dataset.serve("line", WORKERS):
        ray.train.torch.TorchTrainer(train, scaling_config=scaling).fit()
