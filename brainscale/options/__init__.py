"""Options of the analyses and commands. Light to import: no NumPy here."""
