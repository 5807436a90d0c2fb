"""Steps: each reads its input, runs an analysis and writes a result."""
