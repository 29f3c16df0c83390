"""Results for people: summaries, explanations, text and charts."""
