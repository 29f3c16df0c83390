"""Text that is a known label badly written, a placeholder, or in a strange format."""
