"""The one decision: `posterior` says what is wrong, and `guards` what may be changed."""
