"""What tfckpt refuses to believe. Each limit is far above real files; docs/diagnose.md lists them."""

RANK = 64  # NumPy's own limit
NAME_BYTES = 1 << 16
ENTRIES = 1 << 24
SHARDS = 99_999  # five digits in a file name
TENSOR_BYTES = 1 << 60
MESSAGE_BYTES = (1 << 31) - 1  # protobuf's own limit
NESTING = 100  # protobuf's own limit
HEADER_BYTES = 100 << 20
STATE_BYTES = 16 << 20
SNAPPY_RATIO = 22  # the format's densest element turns 3 bytes into 64
DEFLATE_RATIO = 1040
SPARSE_RATIO = 10_000  # a sparse tensor against its stored values
SMALL_SPARSE_BYTES = 64 << 20  # allowed at any ratio
KEY_RATIO = 128  # expanded keys against their block; TensorFlow's restart interval keeps it under 16

ARCHIVE_MEMBERS = 100_000
ARCHIVE_BYTES = 256 << 30  # unpacked
ARCHIVE_RATIO = 100  # unpacked against packed; trained weights hardly compress
SMALL_ARCHIVE_BYTES = 1 << 30  # allowed at any ratio, since an untrained model may be all zeros
ARCHIVE_NESTING = 2  # a download service may put a zip file around a .tar.gz
MEMBER_NAME = 4096
MEMBER_DEPTH = 64
