"""Kernels for marker genes."""
