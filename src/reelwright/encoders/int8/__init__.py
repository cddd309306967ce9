"""Runs the default backbones in 8-bit integers in ONNX Runtime, which on a CPU is twice as fast as 32-bit floats."""
