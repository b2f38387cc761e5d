"""Planning many runs, and seeing them through on Dask."""
