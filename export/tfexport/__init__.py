"""Export of Keras models to validated TFLite and ONNX files."""
