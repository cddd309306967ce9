"""Provides what training and inference share: hardware, processes, the run folder, ONNX and the report's shell."""
