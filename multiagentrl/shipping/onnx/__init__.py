"""A neural policy as an ONNX model. It needs the extra `export`."""
