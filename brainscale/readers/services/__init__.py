"""Public services that atlases are downloaded from."""
