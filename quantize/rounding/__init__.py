"""From a float graph to the integers of a network, fitted to the calibration samples."""
