"""TFLite files, as tensors and as a graph of TensorFlow ops."""
