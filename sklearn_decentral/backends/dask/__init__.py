"""A backend that starts its own ranks, as tasks on the workers of a Dask cluster."""
