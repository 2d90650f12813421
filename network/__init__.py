"""The integer network and its golden model, which every device must equal bit for bit."""

from spikefold.network.encoding import Encoding
from spikefold.network.graph import INPUT, Network, load
from spikefold.network.output import Output
from spikefold.network.preprocessing import Preprocessing

__all__ = ["INPUT", "Encoding", "Network", "Output", "Preprocessing", "load"]
