"""Data as users keep it. Nothing is unpickled, and no more is read than is asked for."""

from spikefold.data.loading import load_data
from spikefold.data.reading import Data, Wanted
from spikefold.network.batches import MAX_BYTES
from spikefold.network.labels import accuracy

__all__ = ["MAX_BYTES", "Data", "Wanted", "accuracy", "load_data"]
