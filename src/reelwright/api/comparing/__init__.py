"""Compares finished runs by what their folders hold. It needs no torch, and reads no video."""
