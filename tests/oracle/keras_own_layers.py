"""Layers that a model's author wrote, in Keras 3. Those of two published models are written from what they compute."""

import keras
import numpy as np
from keras import layers, ops


class Configured(layers.Layer):
    """Keeps whatever options the old config had."""

    def __init__(self, name=None, trainable=True, dtype=None, **options):
        super().__init__(name=name, trainable=trainable, dtype=dtype)
        self.options = options


def basic_pitch(real, imaginary, low_pass):
    """The filters are constants of the old graph, which the author's class computes."""

    class FlattenAudioCh(Configured):
        def call(self, x):
            return x[..., 0]

    class FlattenFreqCh(FlattenAudioCh):
        pass

    class CQT2010v2(Configured):
        """One octave's filters, on a signal whose rate is halved again and again."""

        def call(self, x):
            count, per_octave, hop = (self.options[name] for name in ("n_bins", "bins_per_octave", "hop_length"))
            x, octaves = x[..., None], []
            while len(octaves) * per_octave < count:
                padded = ops.pad(x, [(0, 0), (128, 128), (0, 0)], "reflect")
                octaves.insert(0, sum(ops.conv(padded, part.T.copy(), hop) ** 2 for part in (real, imaginary)))
                x, hop = ops.conv(ops.pad(x, [(0, 0), (127, 127), (0, 0)]), low_pass[:, None, None], 2), hop // 2
            pitches = self.options["fmin"] * 2 ** (np.arange(count) / per_octave)
            lengths = np.ceil(self.options["sample_rate"] / (2 ** (1 / per_octave) - 1) / pitches).astype("float32")
            return ops.sqrt(ops.concatenate(octaves, -1)[..., -count:] * ops.convert_to_tensor(lengths))

    class NormalizedLog(Configured):
        def call(self, x):
            x = ops.log(x * x + 1e-10)
            x = x - ops.min(x, (1, 2), keepdims=True)
            return x / ops.max(x, (1, 2), keepdims=True)

    class HarmonicStacking(Configured):
        def call(self, x):
            shifts = [round(12 * self.options["bins_per_semitone"] * np.log2(own)) for own in self.options["harmonics"]]
            margin, width = max(map(abs, shifts)), self.options["n_output_freqs"]
            x = ops.pad(x, [(0, 0), (0, 0), (margin, margin), (0, 0)])
            return ops.concatenate([x[:, :, margin + shift :][:, :, :width] for shift in shifts], -1)

    return {own.__name__: own for own in (FlattenAudioCh, FlattenFreqCh, CQT2010v2, NormalizedLog, HarmonicStacking)}


def bert():
    """The classes and attributes are those that the SavedModel records."""

    class OnDeviceEmbedding(layers.Embedding):
        pass

    class PositionEmbedding(layers.Embedding):
        def call(self, x):
            return self.embeddings[None, : ops.shape(x)[1]] + ops.zeros_like(x)

        def compute_output_spec(self, x):
            return keras.KerasTensor(x.shape)

    class MultiHeadAttention(layers.Layer):
        def __init__(self, heads, width):
            super().__init__()
            self._query_dense, self._key_dense, self._value_dense = (
                layers.EinsumDense("btw,whd->bthd", (None, heads, width // heads), bias_axes="hd") for _ in range(3)
            )
            self._output_dense = layers.EinsumDense("bthd,hdw->btw", (None, width), bias_axes="w")

        def call(self, x, seen):
            query = self._query_dense(x)
            scores = ops.einsum("bqhd,bkhd->bhqk", query, self._key_dense(x)) / query.shape[-1] ** 0.5
            shares = ops.softmax(scores - 10000 * (1 - ops.cast(seen, "float32"))[:, None, None])
            return self._output_dense(ops.einsum("bhqk,bkhd->bqhd", shares, self._value_dense(x)))

    class Transformer(layers.Layer):
        def __init__(self, heads, width, inner):
            super().__init__()
            self._attention_layer = MultiHeadAttention(heads, width)
            self._attention_output_dense = self._attention_layer._output_dense
            self._attention_layer_norm, self._output_layer_norm = (
                layers.LayerNormalization(epsilon=1e-12) for _ in range(2)
            )
            self._intermediate_dense, self._output_dense = layers.Dense(inner), layers.Dense(width)

        def call(self, x, seen):
            x = self._attention_layer_norm(x + self._attention_layer(x, seen))
            inner = ops.gelu(self._intermediate_dense(x), approximate=True)
            return self._output_layer_norm(x + self._output_dense(inner))

    class TransformerEncoder(keras.Model):
        def __init__(self, name, hidden_size, **options):
            words, seen, types = inputs = [keras.Input((None,), dtype="int32") for _ in range(3)]
            x = OnDeviceEmbedding(options["vocab_size"], hidden_size)(words)
            places = PositionEmbedding(options["max_sequence_length"], hidden_size)(x)
            x = layers.Add()([x, places, OnDeviceEmbedding(options["type_vocab_size"], hidden_size)(types)])
            x = layers.LayerNormalization(epsilon=1e-12)(x)
            x = Transformer(options["num_attention_heads"], hidden_size, options["intermediate_size"])(x, seen)
            super().__init__(inputs, [x, layers.Dense(hidden_size, "tanh")(x[:, 0])], name=name)

    return {"Text>TransformerEncoder": TransformerEncoder}
