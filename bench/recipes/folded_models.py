"""The folded reference networks' shapes. The file stands alone, so ``convert`` can name it."""

from spikefold.nn import FoldedNet

PIXELS = 784


def classifier() -> FoldedNet:
    return FoldedNet(PIXELS, hidden=[100, 100], outputs=10, loops=100, theta=0.5)


def denoiser() -> FoldedNet:
    return FoldedNet(PIXELS, [100, 100], outputs=PIXELS, loops=100, theta=0.5, clip_outputs=True)
