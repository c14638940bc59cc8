"""Using a trained model on photos, here or through ONNX."""
