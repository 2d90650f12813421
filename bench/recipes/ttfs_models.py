"""Float models that are only there to be fine-tuned. Both take 28×28 pixels scaled by 1/255."""

from torch import nn


def dense(hidden: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(784, hidden), nn.ReLU(), nn.Linear(hidden, 10))


def vgg() -> nn.Module:
    """Six 3×3 convolutions, with a 2×2 max-pool after every second, and a readout."""
    layers: list[nn.Module] = []
    inputs = 1
    for channels in (32, 64, 128):
        for _ in range(2):
            convolution = nn.Conv2d(inputs, channels, 3, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(channels), nn.ReLU()]
            inputs = channels
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.2), nn.Linear(128 * 9, 10))
