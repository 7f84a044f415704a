"""TensorFlow.js models: a JSON file, usually `model.json`, and the shards of raw weights that it lists.

{"modelTopology": ..., "weightsManifest": [GROUP, ...]}
    A layers model's topology is a Keras config. A graph model's is a GraphDef as JSON, whose constants are empty.
[GROUP, ...]
    Weights alone. The first converters wrote this as `weights_manifest.json`, beside a binary GraphDef.
GROUP: {"paths": [SHARD, ...], "weights": [{"name": ..., "shape": ..., "dtype": ..., "quantization": ...}, ...]}
    The weights lie end to end, with no padding, in what the shards give when they are joined.
"""
