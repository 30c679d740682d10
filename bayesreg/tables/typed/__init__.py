"""Tables whose columns have types: frames, Parquet, and the files of statistical programs."""
