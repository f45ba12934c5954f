"""The example that embeds images, as users run it, with a model of random weights from a folder."""

import subprocess
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

EXAMPLE = Path(__file__).parents[2] / "examples" / "embed_images.py"

WITHOUT_FEEDLINE = """
import pathlib, sys
import numpy as np, timm, torch
from PIL import Image

model = timm.create_model("resnet18")
timm.models.save_for_hf(model, "model", safe_serialization=True)
model.reset_classifier(0)
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | {"crop_pct": 224 / 236})
images = [prepare(Image.open(path)) for path in sorted(pathlib.Path(sys.argv[1]).rglob("*.jpg"))]
np.save("expected.npy", model.eval()(torch.stack(images)).detach())
"""


def test_the_embeddings_are_those_of_timm_alone(trainers, photos, tmp_path):
    python, environment = trainers
    options = ["--model", "local-dir:model", "--replicas", "2"]
    for arguments in (["-c", WITHOUT_FEEDLINE, photos], [EXAMPLE, "out.parquet", photos, *options]):
        subprocess.run([python, *arguments], cwd=tmp_path, env=environment, check=True)
    saved, expected = pq.read_table(tmp_path / "out.parquet").to_pydict(), np.load(tmp_path / "expected.npy")
    assert saved["file"] == [str(path.relative_to(photos)) for path in sorted(photos.rglob("*.jpg"))]
    distances = np.linalg.norm(np.array(saved["embedding"])[:, None] - expected, axis=2)
    assert distances.argmin(axis=1).tolist() == list(range(len(expected)))
    assert (distances.diagonal() < 0.02 * np.linalg.norm(expected, axis=1)).all()
