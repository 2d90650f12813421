"""Choosing each layer's widths: the cheapest that meet the aim, and that fit the board."""
