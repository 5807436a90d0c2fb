"""Coexpression networks by dictionary learning, slice by slice and across the brain."""
