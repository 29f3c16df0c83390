"""Sources of evidence. Each proposes explanations of a row, and decides nothing."""
