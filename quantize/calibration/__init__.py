"""The calibration samples: reading them, settling what they mean, and running the model on them."""
