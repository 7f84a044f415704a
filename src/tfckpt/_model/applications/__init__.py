"""Recognising the networks of keras.applications in a file of weights, without Keras.

`_edit/applications` builds their graphs.
"""
