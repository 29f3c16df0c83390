"""The frames of a result, its lazy plans, explanations and charts."""
