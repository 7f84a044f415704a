"""The layers that slicing, arithmetic and plain functions leave in a config.

TensorFlow 1.14 to 2.3   TensorFlowOpLayer, which holds one op's NodeDef
TensorFlow from 2.4      TFOpLambda and SlicingOpLambda, which name a function such as `math.add`
Keras 3                  an operation, whose class is named after its function in `keras.ops`
"""

from tfckpt._readers.keras.operations import arithmetic, arrays, neural, node_def  # noqa: F401 - importing a family registers its functions
