"""Trainable torch layers."""
