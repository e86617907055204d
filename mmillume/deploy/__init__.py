"""Using a trained detector: export to one file or to ONNX, and detection on images and videos."""
