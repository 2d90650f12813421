"""The device API. It needs neither torch nor Amaranth."""
