"""Recordings as a dataset, and batches of them."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, BinaryIO

import numpy as np

from feedline import Dataset
from feedline.audio.base import Positive
from feedline.audio.decoding import Decode
from feedline.audio.pictures import picture_of
from feedline.extend import FileReader, PerFileDataset, Rng, Rule, checked

_LARGEST_FILE = 1 << 30  # of those that are not decoded from where they lie
_UNREAD = (".m4a", ".aac", ".wma", ".sph")  # listed so that `Decode` names them, and none is passed over in silence
_Segment = Annotated[Sequence[str], Rule(lambda names: len(names) == 2, "name two columns")]


class AudioReader(FileReader):
    """What `AudioDataset` does with each file."""

    decode: Decode | None
    segment: _Segment | None

    extensions = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", *_UNREAD)

    def prepare(self) -> None:
        self.cost = self.decode.cost if self.decode else 5e-5

    def columns(self) -> list[str]:
        return ["audio", "sample_rate"] if self.decode and self.decode.with_rate else ["audio"]

    def _seconds(self, row: Mapping[str, Any], name: str) -> float:
        if name not in row:
            raise ValueError(f'segment names the column "{name}", and the files come with {list(row)}.')
        return float(row[name].item())

    def read(self, file: BinaryIO, part: int, row: Mapping[str, Any], rng: Rng) -> Any:
        if self.decode:
            segment = self.segment and (self._seconds(row, self.segment[0]), self._seconds(row, self.segment[1]))
            return self.decode.read(file, rng, segment or None)
        if (size := file.seek(0, 2)) > _LARGEST_FILE:
            raise ValueError(f"it has {size:,} bytes; the limit is {_LARGEST_FILE:,}. Pass decode, with a duration.")
        file.seek(0)
        return np.frombuffer(file.read(), np.uint8)

    def preview_image(self, value: np.ndarray) -> np.ndarray:
        return picture_of(Decode(mono=True)(value) if value.dtype == np.uint8 and value.ndim == 1 else value)


class AudioDataset(PerFileDataset):
    """Recordings in a folder, a table of paths or tar shards, in the column `audio`, with what comes with them.

    `audio` is the file's bytes as uint8. With `decode`, which is True or a `Decode`, it is the waveform, and a window
    of a long file is read without the rest. `segment` names two columns of a table, with the start and the length in
    seconds of the part of its file that a row stands for. `files` and the other arguments are those of
    `extend.PerFileDataset`.

    >>> import soundfile
    >>> soundfile.write("one.wav", np.zeros(800), 8000)
    >>> AudioDataset(".", decode=Decode(16000)).output_shapes()
    [[1, 1600]]
    """

    @checked
    def __init__(
        self, files: Any, decode: bool | Decode = False, *, segment: _Segment | None = None, **options: Any
    ) -> None:
        if segment and not decode:
            raise ValueError("AudioDataset: segment needs decode.")
        super().__init__(files, AudioReader(Decode() if decode is True else decode or None, segment), **options)


@checked
def batch_by_duration(
    dataset: Dataset, seconds: Positive, rate: Positive, columns: str | Sequence[str] = "audio", **options: Any
) -> Dataset:
    """Padded batches of at most `seconds` in all, padding included, with each row's length in `audio_length`.

    `rate` is the samples or frames per second on the last axis of the first of `columns`. This is
    `Dataset.batch_by_length`, and takes its options.

    >>> waves = ds.NumpySlicesDataset({"audio": [np.ones(n) for n in (800, 300, 400)]}, shuffle=False)
    >>> [lengths.tolist() for _, lengths in batch_by_duration(waves, 0.1, 8000)]
    [[800], [300, 400]]
    """
    return dataset.batch_by_length(round(seconds * rate), columns, **options)
