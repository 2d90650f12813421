"""The demo's model: an ordinary torch module that knows nothing of spikes."""

from torch import Tensor, nn


class Model(nn.Module):
    """784-128-10, for 28×28 images with pixels of 0 to 1."""

    def __init__(self) -> None:
        super().__init__()
        self.fc1 = nn.Linear(784, 128)
        self.fc2 = nn.Linear(128, 10)

    def forward(self, images: Tensor) -> Tensor:
        return self.fc2(self.fc1(images.flatten(1)).relu())
