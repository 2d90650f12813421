"""Opening the model that a command line names, before it is converted."""

from spikefold.models.loading import load_model, open_model

__all__ = ["load_model", "open_model"]
