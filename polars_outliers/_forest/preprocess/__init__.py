"""Units, moments and predictors, measured before any column is fitted."""
