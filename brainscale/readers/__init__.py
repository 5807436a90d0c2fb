"""Users' files and public services, read into the data model."""
