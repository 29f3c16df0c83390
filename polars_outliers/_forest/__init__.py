"""Wrong cells, found by predicting each numeric column from the others."""
