"""The frozen integer network: the specification that every device equals bit for bit."""

from spikefold.network.encoding import Encoding, Preprocessing
from spikefold.network.graph import INPUT, Network, Output
from spikefold.network.spk import load

__all__ = ["INPUT", "Encoding", "Network", "Output", "Preprocessing", "load"]
