"""Reads videos that are arrays: in .npy, .npz and HDF5 files, or from Python."""
