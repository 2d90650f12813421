"""The frozen integer network: the specification that every device equals bit for bit."""

from spikefold.network.encoding import Encoding
from spikefold.network.graph import INPUT, Network, load
from spikefold.network.output import Output
from spikefold.network.preprocessing import Preprocessing

__all__ = ["INPUT", "Encoding", "Network", "Output", "Preprocessing", "load"]
