"""Reads NetCDF, Zarr and the objects of xarray."""
