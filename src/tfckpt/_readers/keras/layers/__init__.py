"""The record of each of Keras's classes, with the ops that it stands for, one file for each family."""

from importlib import import_module

from tfckpt._readers.keras.catalog import CLASSES

#: Importing a family registers its classes. Listing a file needs them too, so the most used ones come first.
_FAMILIES = "core convolution normalisation pooling reshaping merging wrappers preprocessing attention operations"


def load_classes(wanted: str) -> None:
    """Until this class is known. For any other name, that is all of them."""
    for family in _FAMILIES.split():
        if wanted not in CLASSES:
            import_module(f"{__name__}.{family}")
