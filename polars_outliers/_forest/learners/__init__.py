"""What predicts one column, and how far its true values stray."""
