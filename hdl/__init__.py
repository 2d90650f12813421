"""Amaranth components. They know no board and touch no file."""
