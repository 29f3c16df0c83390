"""Finding the exact rules of a table. `search` runs the other modules."""
