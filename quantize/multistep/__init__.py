"""Spiking models that run for several time steps: from torch or NIR to membranes on the core."""
