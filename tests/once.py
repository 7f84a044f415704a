"""Models that take long to build are built once in a run, however many processes it has."""

import fcntl
import hashlib
import os
import pickle


def once_in_a_run(tmp_path_factory, key, build):
    """What `build(folder)` gives for an empty folder. The first process that asks for the key builds it."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with open(shared / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.pickle", "a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        if not (content := file.read()):
            file.write(content := pickle.dumps(build(tmp_path_factory.mktemp(key[0]))))
    return pickle.loads(content)
