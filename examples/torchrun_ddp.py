"""Train a small network with DistributedDataParallel. Kill it and start it again: the weights come out the same.

Each rank with a pipeline of its own:

    torchrun --nproc-per-node 2 examples/torchrun_ddp.py

One pipeline for all ranks, on the Ray cluster that RAY_ADDRESS names:

    python examples/torchrun_ddp.py --serve 2 &
    torchrun --nproc-per-node 2 examples/torchrun_ddp.py --connect
"""

import argparse
import hashlib
import os
from pathlib import Path

import numpy as np

import feedline as ds


def spirals(**sharding):
    """Points on three spiral arms, with fresh noise in every epoch."""
    radius, arm = np.linspace(0.1, 1, 960, dtype=np.float32), np.arange(960) % 3
    angle = 4 * radius + np.float32(2 * np.pi / 3) * arm.astype(np.float32)
    points = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    dataset = ds.NumpySlicesDataset({"point": points, "arm": arm}, shuffle=True, **sharding)
    return dataset.map(lambda point: point + 0.02 * ds.rng().standard_normal(2, np.float32), "point").batch(16)


def train(options):
    import torch
    import torch.distributed as dist

    accelerator = torch.accelerator.current_accelerator(check_available=True)
    device = torch.device(accelerator.type, int(os.environ["LOCAL_RANK"])) if accelerator else torch.device("cpu")
    if accelerator:
        torch.accelerator.set_device_index(device.index)
    dist.init_process_group(dist.get_default_backend_for_device(device))
    rank, world_size = dist.get_rank(), dist.get_world_size()

    source = ds.connect("spirals", rank) if options.connect else spirals(num_shards=world_size, shard_id=rank)
    loader = source.to_device(device)

    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(2, 64), torch.nn.ReLU(), torch.nn.Linear(64, 3)).to(device)
    model = torch.nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)
    step, last = 0, options.epochs * len(loader)
    if options.checkpoint.exists():
        saved = torch.load(options.checkpoint, map_location=device)
        network.load_state_dict(saved["network"])
        optimizer.load_state_dict(saved["optimizer"])
        loader.load_state_dict(saved["loader"])  # one rank's state serves for all
        step = saved["step"]
    first = step

    while step < last:
        for points, arms in loader:
            loss = torch.nn.functional.cross_entropy(model(points), arms)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if rank == 0 and step % 25 == 0 and step < last:
                parts = {"network": network, "optimizer": optimizer, "loader": loader}
                draft = options.checkpoint.with_suffix(".draft")
                torch.save({"step": step} | {name: part.state_dict() for name, part in parts.items()}, draft)
                draft.replace(options.checkpoint)

    if rank == 0 and step > first:
        weights = torch.nn.utils.parameters_to_vector(network.parameters()).detach().cpu().numpy()
        print(f"steps {first} to {step}, loss {loss.item():.3f}, weights {hashlib.sha256(weights).hexdigest()[:16]}")
        options.checkpoint.unlink(missing_ok=True)
    loader.close()
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--serve", type=int, metavar="RANKS", help="run the pipeline for this many ranks")
    parser.add_argument("--connect", action="store_true", help="read from the process that serves")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--checkpoint", type=Path, default=Path("spirals.pt"), help="removed when training ends")
    options = parser.parse_args()
    ds.config.set_seed(0)
    if options.serve:
        spirals().serve("spirals", options.serve).wait()
    else:
        train(options)
