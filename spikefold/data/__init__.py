"""Data as users keep it. Nothing is unpickled, and no more is read than is asked for."""

from spikefold.data.loading import is_table, load_data
from spikefold.data.reading import Data, Wanted, count_classes
from spikefold.network.labels import accuracy

__all__ = ["Data", "Wanted", "accuracy", "count_classes", "is_table", "load_data"]
