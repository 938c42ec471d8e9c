"""Using a trained policy: loading it in Python, serving it, and exporting it as ONNX."""
