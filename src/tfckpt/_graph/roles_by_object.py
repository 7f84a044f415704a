"""The old name of a module, for those that are not yet ported."""

from tfckpt._analysis.roles.by_object import bind_by_object, bind_by_path, owner_by_variable_name

__all__ = ["bind_by_object", "bind_by_path", "owner_by_variable_name"]
