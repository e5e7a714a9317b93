"""Loads saved models, gets their answers, and converts them to ONNX."""
