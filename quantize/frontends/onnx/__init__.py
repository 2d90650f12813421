"""The ONNX front end: a model becomes the same float graph as a torch module does."""
