import hashlib
import os
import time

from abtest.artifacts import hashing


def test_remembers_an_unchanged_file_but_not_one_whose_mtime_was_put_back(tmp_path, monkeypatch):
    path = tmp_path / "weights"
    path.write_bytes(b"one")
    time.sleep(0.02)
    monkeypatch.setattr(time, "time_ns", lambda: 2**62)  # the file is old
    assert hashing.hash_file(path) == hashlib.sha256(b"one").hexdigest()
    with monkeypatch.context() as patch:
        patch.delattr(hashlib, "file_digest")
        assert hashing.hash_file(path) == hashlib.sha256(b"one").hexdigest()
    before = path.stat()
    path.write_bytes(b"two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert hashing.hash_file(path) == hashlib.sha256(b"two").hexdigest()
