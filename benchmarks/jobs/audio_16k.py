"""The audio job on files that are at 16 kHz already, as LibriSpeech's are."""

from jobs import audio
from jobs.audio import feedline, librosa, torchaudio_soundfile, torchaudio_torchcodec  # noqa: F401


def prepare(work, data):
    audio.prepare(work, data, audio.RATE)
