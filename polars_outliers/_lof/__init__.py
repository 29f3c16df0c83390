"""The Local Outlier Factor of one column."""
