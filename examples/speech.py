"""A speech recipe: log-mel spectrograms with SpecAugment's masks, in batches of a total duration, with a resume.

python examples/speech.py [FILES] [--preview PICTURE]

FILES is a folder of recordings, a table of their paths, or tar shards. Without it, some are made up.
"""

import argparse
import tempfile
from pathlib import Path

from made_up_media import write_recordings

import feedline as ds
from feedline import audio

RATE, HOP = 16000, 160


def training(files: str | Path, seconds: float = 30) -> ds.Dataset:
    """Batches of float32 decibels (N, 1, 80, frames) in `audio`, and of each row's own frames in `audio_length`."""
    features = [
        audio.MelSpectrogram(RATE, n_fft=400, hop_length=HOP, n_mels=80),
        audio.AmplitudeToDB(top_db=60),
        audio.FrequencyMasking(iid_masks=True, freq_mask_param=15),
        audio.TimeMasking(iid_masks=True, time_mask_param=40),
    ]
    waves = audio.AudioDataset(files, audio.Decode(RATE, mono=True, duration=20, pad=False))
    return audio.batch_by_duration(waves.map(features, "audio"), seconds, RATE / HOP, pad_value={"audio": -40})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="?")
    parser.add_argument("--preview", help="also draw the first spectrograms into this file")
    options = parser.parse_args()
    ds.config.set_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        train = training(options.files or write_recordings(Path(scratch)))
        if options.preview:
            train.preview(options.preview, 12)
        with train.create_dict_iterator() as batches:
            print("The first batch:", next(batches)["audio"].shape)
            state = batches.state_dict()
        with train.create_dict_iterator() as batches:
            batches.load_state_dict(state)
            for batch in batches:
                print("After the resume:", batch["audio"].shape, f"{batch['audio_length'].sum() * HOP / RATE:.1f} s")


if __name__ == "__main__":
    main()
