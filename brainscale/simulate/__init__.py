"""Simulated data with planted answers, for the demo and for tests."""
