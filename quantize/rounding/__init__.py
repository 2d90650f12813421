"""Rounds a float graph to an integer network, fitted to the calibration samples.

Two scales link the integers to the float model. A *step* is the real value of one code of a layer's
input, and a *unit* is the real value of one count of a neuron's potential.
"""
