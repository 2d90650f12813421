"""Random changes to flat 28×28 images with pixels in [0, 1]."""

import torch
from torch import Tensor
from torch.nn import functional

SIDE = 28


def warp(images: Tensor, strength: float) -> Tensor:
    """A smooth random distortion of each image: an affine map, and a ripple on top."""
    count, device = len(images), images.device
    affine = torch.eye(2, 3, device=device) + strength * torch.randn(count, 2, 3, device=device)
    grid = functional.affine_grid(affine, [count, 1, SIDE, SIDE], align_corners=False)
    knots = strength / 2 * torch.randn(count, 2, 5, 5, device=device)
    ripple = functional.interpolate(knots, SIDE, mode="bilinear").permute(0, 2, 3, 1)
    squares = images.view(count, 1, SIDE, SIDE)
    return functional.grid_sample(squares, grid + ripple, align_corners=False).flatten(1)
