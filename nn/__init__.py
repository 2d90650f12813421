"""Trainable torch layers."""

from spikefold.nn.folded import FoldedNet
from spikefold.nn.folded_reservoir import DelayReservoir
from spikefold.nn.neurons import IF, LIF, PLIF
from spikefold.nn.sew import EachStep, PlainBlock, SEWBlock, SEWResNet

__all__ = [
    "IF",
    "LIF",
    "PLIF",
    "DelayReservoir",
    "EachStep",
    "FoldedNet",
    "PlainBlock",
    "SEWBlock",
    "SEWResNet",
]
