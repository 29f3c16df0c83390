"""From a frame's columns to features: what each holds, its role, and the rows to learn from."""
