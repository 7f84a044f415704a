"""Writes keras/old.h5 with tf-keras: a small, untrained model with options that Keras 3 reads differently."""

from pathlib import Path

import tf_keras as keras

keras.utils.set_random_seed(0)
layers = [
    keras.layers.Embedding(20, 4, mask_zero=True, input_length=6, name="words"),
    keras.layers.LSTM(4, recurrent_activation="hard_sigmoid", name="memory"),
    keras.layers.Dense(2, activation="softmax", name="mood"),
]
model = keras.Sequential(layers, name="old")
model.compile("adam", "sparse_categorical_crossentropy")
model.save(Path(__file__).parent / "keras" / "old.h5")
