"""The two engines that run a model: TensorFlow and ONNX Runtime."""
