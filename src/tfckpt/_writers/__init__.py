"""Writing TensorFlow's messages. Where a message was read, it is patched, so fields that we do not know survive."""
