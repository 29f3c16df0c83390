from polars_outliers._lof.frame import lof1d
