"""Embed a folder of images with a timm model, and save each file's name and vector to Parquet.

python examples/embed_images.py OUT.parquet [FOLDER] [--gpus 1 --replicas 4]

It needs `pip install timm`. Without FOLDER, some photographs are made up. With RAY_ADDRESS set it runs on that cluster,
where the nodes without a GPU decode the images.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from made_up import write_photos

import feedline as ds
from feedline import vision


class Embedder:
    """Each replica builds one. Only the replicas import PyTorch."""

    def __init__(self, name: str, device: str) -> None:
        import timm
        import torch

        self.model = timm.create_model(name, pretrained=True, num_classes=0).eval().requires_grad_(False).to(device)
        self.mean, self.std = (torch.tensor(self.model.pretrained_cfg[key], device=device) for key in ("mean", "std"))

    def __call__(self, images: np.ndarray):
        """From uint8 (N, H, W, 3), a quarter of the bytes that floats would take on their way here, to (N, D)."""
        scaled = (self.mean.new_tensor(images) / 255 - self.mean) / self.std
        return self.model(scaled.permute(0, 3, 1, 2))


def embeddings(folder: Path, model: str, replicas: int = 1, gpus: float = 0, cpus: int | None = None) -> ds.Dataset:
    """The columns `file` and `embedding`, in the order of the files' names."""
    found = (path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png", ".webp"))
    names = sorted(str(path.relative_to(folder)) for path in found)
    return (
        ds.NumpySlicesDataset({"file": names}, shuffle=False)
        .map(
            lambda name: (name, np.fromfile(folder / str(name), np.uint8)),
            output_columns=["file", "image"],
            python_multiprocessing=True,
        )
        .map([vision.Decode(), vision.Resize(236, vision.Inter.PILCUBIC), vision.CenterCrop(224)], "image")
        .map(
            Embedder,
            "image",
            "embedding",
            num_parallel_workers=replicas,
            init_args=[model, "cuda" if gpus else "cpu"],
            batch_size=32,
            num_cpus=cpus,
            num_gpus=gpus,
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--model", default="hf-hub:timm/resnet18.a1_in1k", help="or local-dir:FOLDER")
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--gpus", type=float, default=0, help="for each replica")
    parser.add_argument("--cpus", type=int, help="for each replica")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or write_photos(Path(scratch), 96)).resolve()
        rows = embeddings(folder, options.model, options.replicas, options.gpus, options.cpus)
        print(rows.explain())
        (path,) = rows.save(options.out, file_type="parquet")
        print(f"{len(rows)} embeddings are in {path}")


if __name__ == "__main__":
    main()
