"""Enrichment of networks, marker panels and gene lists in collections of gene sets."""
