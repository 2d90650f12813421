"""Model in, integer network out."""
