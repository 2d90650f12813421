"""The Free Spoken Digit Dataset, as log-mel features of one size."""

import math
import tarfile
import wave
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

SAMPLE_RATE = 8000
FFT = 256
HOP = 80
BANDS = 24
FRAMES = 16


class Recordings(NamedTuple):
    features: Tensor
    """[recording, BANDS × FRAMES]"""
    digit: Tensor
    speaker: Tensor
    take: Tensor


def mel_filters() -> Tensor:
    """[band, frequency]: triangles, evenly spaced on the mel scale up to half the sample rate."""
    hertz = torch.fft.rfftfreq(FFT, 1 / SAMPLE_RATE)
    place = torch.log1p(hertz / 700) / math.log1p(SAMPLE_RATE / 2 / 700) * (BANDS + 1)
    return (1 - (place - torch.arange(1, BANDS + 1)[:, None]).abs()).clamp(min=0)


def log_mel(sound: Tensor, filters: Tensor) -> Tensor:
    """[band, frame], stretched or squeezed in time to FRAMES frames."""
    spectrum = torch.stft(sound, FFT, HOP, window=torch.hann_window(FFT), return_complex=True)
    levels = torch.log(filters @ spectrum.abs().square() + 1e-6)
    return torch.nn.functional.adaptive_avg_pool1d(levels, FRAMES)


def read_recordings(folder: Path) -> Recordings:
    """Every recording, in the archive's order. Files are named digit_speaker_take.wav."""
    filters, features, names = mel_filters(), [], []
    with tarfile.open(folder / "fsdd" / "recordings.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            with wave.open(archive.extractfile(member)) as recording:
                samples = np.frombuffer(recording.readframes(recording.getnframes()), np.int16)
            features.append(log_mel(torch.tensor(samples) / 2**15, filters).flatten())
            names.append(PurePosixPath(member.name).stem.split("_"))
    digit, speaker, take = np.array(names).T
    labels = digit.astype(int), np.unique(speaker, return_inverse=True)[1], take.astype(int)
    return Recordings(torch.stack(features), *map(torch.tensor, labels))
