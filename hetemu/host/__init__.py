"""Calibrating a system to the machine that hetemu runs on, with real ONNX Runtime."""
