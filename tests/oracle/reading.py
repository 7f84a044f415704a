"""What TensorFlow reads."""

import contextlib
import importlib
import io

import tensorflow.compat.v1 as tf
from tensorflow.python.tools import inspect_checkpoint


def load(prefix):
    reader = tf.train.load_checkpoint(prefix)
    dtypes = reader.get_variable_to_dtype_map()
    return {name: reader.get_tensor(name) for name in dtypes if dtypes[name] != tf.variant}


def list_variables(prefix):
    return tf.train.list_variables(prefix)


def call(function, *args, **options):
    """One of tf.train's functions, with its result in plain types."""
    result = getattr(tf.train, function)(*args, **options)
    if function == "get_checkpoint_state" and result is not None:
        return result.model_checkpoint_path, list(result.all_model_checkpoint_paths)
    return list(result) if function == "checkpoints_iterator" else result


def reader_maps(prefix):
    reader = tf.train.NewCheckpointReader(prefix)
    types = {name: (t.name, repr(t), t.as_datatype_enum) for name, t in reader.get_variable_to_dtype_map().items()}
    return reader.get_variable_to_shape_map(), types, reader.debug_string()


def inspect(prefix, **options):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        inspect_checkpoint.print_tensors_in_checkpoint_file(
            prefix, **{"tensor_name": "", "all_tensors": False, **options}
        )
    return out.getvalue()


def restore(prefix, items):
    """The RestoreV2 op, which reads more than get_tensor does. Items are (key, slice spec, dtype name)."""
    keys, specs, types = zip(*items)
    tensors = tf.raw_ops.RestoreV2(
        prefix=prefix, tensor_names=keys, shape_and_slices=specs, dtypes=[tf.as_dtype(t) for t in types]
    )
    if tf.executing_eagerly():
        return [tensor.numpy() for tensor in tensors]
    with tf.Session() as session:
        return session.run(tensors)


def fields(names):
    """{message: {field: (number, type, repeated)}} from TensorFlow's own descriptors."""
    for module in ("protobuf.tensor_bundle", "util.saved_tensor_slice", "util.event", "protobuf.saved_model"):
        importlib.import_module(f"tensorflow.core.{module}_pb2")
    keras = importlib.import_module("tf_keras.protobuf.saved_metadata_pb2")
    elsewhere = {
        "tensorflow.BoolValue": "google.protobuf.BoolValue",
        "tensorflow.KerasMetadata": keras.SavedMetadata.DESCRIPTOR.full_name,
        "tensorflow.KerasObject": keras.SavedObject.DESCRIPTOR.full_name,
    }
    pool, found = tf.GraphDef.DESCRIPTOR.file.pool, {}
    for name in names:
        described = pool.FindMessageTypeByName(elsewhere.get(name, name))
        found[name] = {
            f.name: (
                f.number,
                f.type,
                f.is_repeated,
                {v.name: v.number for v in f.enum_type.values} if f.enum_type else None,
            )
            for f in described.fields
        }
    return found


def exists(prefixes):
    return [tf.train.checkpoint_exists(prefix) for prefix in prefixes]
