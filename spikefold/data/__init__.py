"""Reads users' data files. Nothing is unpickled, and reading stops at the limit that is given."""

from spikefold.data.loading import is_table, load_data
from spikefold.data.reading import Data, DataHints, count_classes
from spikefold.network.labels import accuracy

__all__ = ["Data", "DataHints", "accuracy", "count_classes", "is_table", "load_data"]
