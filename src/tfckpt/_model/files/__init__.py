"""Every file format, read into `Contents` and written from it."""
