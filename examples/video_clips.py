"""An action recognition recipe: a random clip of each video for training, and three evenly spaced ones for evaluation.

python examples/video_clips.py [FILES] [--preview PICTURE]

FILES is a folder of videos per class, a table of their paths, or tar shards. Without it, some are made up.
"""

import argparse
import collections
import tempfile
from pathlib import Path

from made_up_media import write_videos

import feedline as ds
from feedline import video, vision

FINISH = [vision.Normalize([114.75] * 3, [57.375] * 3), vision.HWC2CHW()]


def training(files: str | Path, size: int = 112) -> ds.Dataset:
    """Batches of float32 clips (N, 16, 3, size, size). A clip's frames share their crop and their flip."""
    augment = [vision.RandomResizedCrop(size, scale=(0.4, 1.0)), vision.RandomHorizontalFlip()]
    return video.ClipDataset(files, frames=16, stride=2).map([*augment, *FINISH], "video").batch(4)


def evaluation(files: str | Path, size: int = 112) -> ds.Dataset:
    """The column `path` says which clips' scores belong together."""
    clips = video.ClipDataset(files, 16, 2, clips_per_video=3, sampling="even", shuffle=False, with_path=True)
    return clips.map([vision.Resize(size), vision.CenterCrop(size), *FINISH], "video").batch(4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="?")
    parser.add_argument("--preview", help="also draw the first clips into this file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        train = training(files := options.files or write_videos(Path(scratch)))
        if options.preview:
            train.preview(options.preview, 6, size=112)
        print("Training:", [batch["video"].shape for batch in train.create_dict_iterator()])
        seen = collections.Counter(path for batch in evaluation(files).create_dict_iterator() for path in batch["path"])
        print(f"Evaluation: {seen.total()} clips of {len(seen)} videos")


if __name__ == "__main__":
    main()
