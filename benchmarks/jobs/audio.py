"""FLAC files of 8 to 16 seconds at 44.1 kHz, to 80 log-mel bands at 16 kHz with two masks, in padded batches of 32."""

import os
import sys
from pathlib import Path

from harness import CORES, loader

STORED_RATE, RATE, BATCH = 44100, 16000, 32
N_FFT, HOP, MELS, WIDEST_BANDS, LONGEST_FRAMES = 400, 160, 80, 27, 100


def repeated(made, folder, count):
    """Fill a folder of classes with links to the files of another."""
    files = sorted(made.glob("*/*"))
    for index in range(count):
        file = files[index % len(files)]
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        os.link(file, folder / file.parent.name / f"{index:05}{file.suffix}")


def made_up_media():
    sys.path.append(str(Path(__file__).parents[2] / "examples"))
    import made_up_media

    return made_up_media


def prepare(work, data, rate=STORED_RATE):
    repeated(made_up_media().write_recordings(work / "made", 16, (8, 16), rate), work / "speech", 4096)


@loader("feedline")
def feedline(work):
    from feedline import audio

    chain = [audio.MelSpectrogram(RATE, N_FFT, hop_length=HOP, n_mels=MELS), audio.AmplitudeToDB()]
    chain += [audio.FrequencyMasking(True, WIDEST_BANDS), audio.TimeMasking(True, LONGEST_FRAMES)]
    speech = audio.AudioDataset(work / "speech", audio.Decode(RATE, mono=True))
    train = speech.map(chain, "audio").padded_batch(BATCH, pad_info={})
    while True:
        for mels, _ in train:
            yield len(mels)


def batches_of(folder, load, extension, batch_size, collate=None):
    """The sizes of a `DataLoader`'s batches, over what `load` makes of each file."""
    import torch
    from torchvision import datasets

    files = datasets.DatasetFolder(folder, load, (extension,))
    train = torch.utils.data.DataLoader(
        files, batch_size, shuffle=True, num_workers=CORES, persistent_workers=True, collate_fn=collate
    )
    while True:
        for values, _ in train:
            yield len(values)


def _pytorch(work, log_mels):
    import torch
    from torchaudio import transforms

    masks = torch.nn.Sequential(transforms.FrequencyMasking(WIDEST_BANDS), transforms.TimeMasking(LONGEST_FRAMES))

    def collate(rows):
        mels, labels = zip(*rows)
        return torch.nn.utils.rnn.pad_sequence([one.T for one in mels], batch_first=True), torch.tensor(labels)

    return batches_of(work / "speech", lambda path: masks(log_mels(path)), ".flac", BATCH, collate)


def _torchaudio_features():
    import torch
    from torchaudio import transforms

    mels = transforms.MelSpectrogram(RATE, N_FFT, hop_length=HOP, n_mels=MELS)
    return torch.nn.Sequential(mels, transforms.AmplitudeToDB(top_db=80))


@loader("media")
def torchaudio_soundfile(work):
    import soundfile
    import torch
    from torchaudio import transforms

    resample = transforms.Resample(soundfile.info(next(work.glob("made/*/*"))).samplerate, RATE)
    features = _torchaudio_features()
    return _pytorch(work, lambda path: features(resample(torch.from_numpy(soundfile.read(path, dtype="float32")[0]))))


@loader("media")
def torchaudio_torchcodec(work):
    from torchcodec.decoders import AudioDecoder

    features = _torchaudio_features()
    return _pytorch(work, lambda path: features(AudioDecoder(path, sample_rate=RATE).get_all_samples().data[0]))


@loader("media")
def librosa(work):
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the workers fill the cores
    import librosa
    import torch

    bank = librosa.filters.mel(sr=RATE, n_fft=N_FFT, n_mels=MELS)

    def log_mels(path):
        spectra = librosa.stft(librosa.load(path, sr=RATE)[0], n_fft=N_FFT, hop_length=HOP)
        return torch.from_numpy(librosa.power_to_db(bank @ abs(spectra) ** 2))

    log_mels(next(work.glob("made/*/*")))  # so that its modules are loaded and compiled before the workers fork
    return _pytorch(work, log_mels)
