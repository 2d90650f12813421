"""Converts timm's ResNet-18, far larger than any board, and measures the time and the memory.

    python -m bench.recipes.conv_resnet18

It needs ``huggingface_hub``. timm cannot be imported without torchvision, so the layers are
written out here under timm's names, and its published weights are loaded into them.
The samples are noise with a photograph's spectrum. They suit the time and the
memory, and say nothing about accuracy on ImageNet.
"""

import json
import logging
import resource
import time

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from spikefold.quantize import convert

SIDE = 224
SAMPLES = 128
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        stride = channels // inputs
        self.conv1 = nn.Conv2d(inputs, channels, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(channels)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, channels, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(channels))

    def forward(self, x: Tensor) -> Tensor:
        inner = self.bn1(self.conv1(x)).relu()
        return functional.relu(self.bn2(self.conv2(inner)) + self.downsample(x))


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(
                BasicBlock(max(channels // 2, 64), channels), BasicBlock(channels, channels)
            )
            for channels in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean(dim=(2, 3)))


def pretrained() -> ResNet18:
    model = ResNet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model.eval()


def noise_images(count: int) -> np.ndarray:
    """uint8 images whose detail has the same contrast at every scale."""
    torch.manual_seed(0)
    images = torch.full((count, 3, SIDE, SIDE), 0.45)
    for side in (2, 4, 7, 14, 28, 56, 112):
        detail = torch.randn(count, 1, side, side) + torch.randn(count, 3, side, side) / 2
        images += functional.interpolate(0.12 * detail, SIDE, mode="bilinear")
    return images.clamp_(0, 1).mul_(255).byte().numpy()


def main() -> None:
    logging.basicConfig(level=logging.INFO)
    model, images = pretrained(), noise_images(SAMPLES)
    start = time.process_time()
    network = convert(model, images, weight_bits=8, time_bits=8, mean=MEAN, std=STD)
    converted = time.process_time()
    network.run(images)
    figures = {
        "error": network.report["calibration"]["error"],
        "convert_cpu_seconds": converted - start,
        "golden_cpu_seconds_a_sample": (time.process_time() - converted) / SAMPLES,
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
