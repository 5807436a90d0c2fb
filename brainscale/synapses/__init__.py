"""Classify, detect and cluster synapses in protein images."""
