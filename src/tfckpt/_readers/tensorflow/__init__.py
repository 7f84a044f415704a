"""Reading TensorFlow's own graphs: a GraphDef, a MetaGraphDef or a SavedModel."""
