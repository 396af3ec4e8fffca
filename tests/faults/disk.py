"""A file system in memory that knows what has been synced, and can lose and tear the rest."""

import errno
import os
import stat
import subprocess
import sys
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from random import Random

SECTOR_BYTES = 512


def _apply(content, offset, data):
    """Without data, it is a truncation."""
    content.extend(bytes(max(0, offset - len(content))))
    content[offset : len(content) if data is None else offset + len(data)] = data or b""


class File:
    def __init__(self, mode, number):
        self.mode, self.number = mode, number
        self.cached, self.durable, self.unsynced = bytearray(), bytearray(), []

    def change(self, offset, data):
        _apply(self.cached, offset, data)
        self.unsynced.append((offset, data))

    def cut(self, random, chance):
        """Each sector of each unsynced write has reached the disk or not, whatever their order."""
        for offset, data in self.unsynced:
            edges = [
                offset,
                *range((offset // SECTOR_BYTES + 1) * SECTOR_BYTES, offset + len(data or b""), SECTOR_BYTES),
            ]
            for start, end in zip(edges, [*edges[1:], None], strict=True):
                if random.random() < chance:
                    _apply(self.durable, start, data and data[start - offset : end and end - offset])
        self.cached, self.unsynced = bytearray(self.durable), []


class Operations:
    """Names change in order, as on a journalled file system, and are durable once a directory is synced."""

    use_ns = True

    def __init__(self):
        self.numbers, self.open_files, self.failing_syncs, self.failing_path = count(1), {}, 0, "/"
        self.names = {"/": File(stat.S_IFDIR | 0o700, next(self.numbers))}
        self.since_sync = [dict(self.names)]

    def _file(self, path, handle=None):
        if file := self.open_files.get(handle) or self.names.get(path):
            return file
        raise OSError(errno.ENOENT, path)

    def _name(self, changes):
        self.names = {path: file for path, file in (self.names | changes).items() if file}
        self.since_sync.append(self.names)
        return 0

    def getattr(self, path, fh=None):
        file = self._file(path, fh)
        return {"st_mode": file.mode, "st_ino": file.number, "st_nlink": 1, "st_size": len(file.cached)}

    def readdir(self, path, fh):
        return [".", "..", *(Path(name).name for name in self.names if name != "/" and str(Path(name).parent) == path)]

    def statfs(self, path):
        return {"f_bsize": 4096, "f_frsize": 4096, "f_blocks": 1 << 20, "f_bfree": 1 << 20, "f_bavail": 1 << 20}

    def mkdir(self, path, mode):
        return self._name({path: File(stat.S_IFDIR | mode, next(self.numbers))})

    def create(self, path, mode, fi=None):
        self._name({path: File(stat.S_IFREG | mode, next(self.numbers))})
        return self.open(path, 0)

    def open(self, path, flags):
        self.open_files[handle := next(self.numbers)] = self._file(path)
        if flags & os.O_TRUNC:
            self.truncate(path, 0)
        return handle

    def release(self, path, fh):
        del self.open_files[fh]
        return 0

    def unlink(self, path):
        return self._name({path: None})

    def rename(self, old, new):
        return self._name({new: self._file(old), old: None})

    def read(self, path, size, offset, fh):
        return bytes(self._file(path, fh).cached[offset : offset + size])

    def write(self, path, data, offset, fh):
        self._file(path, fh).change(offset, data)
        return len(data)

    def truncate(self, path, length, fh=None):
        self._file(path, fh).change(length, None)
        return 0

    def fsync(self, path, datasync, fh):
        file = self._file(path, fh)
        unsynced, file.unsynced = file.unsynced, []
        if self.failing_syncs and self.failing_path in ("/", path):
            # As Linux does, count the pages as clean: no later sync will write them.
            self.failing_syncs -= 1
            raise OSError(errno.EIO, path)
        for change in unsynced:
            _apply(file.durable, *change)
        return 0

    def fsyncdir(self, path, datasync, fh):
        self.since_sync = [self.names]
        return 0

    def chmod(self, path, *details):
        return 0

    chown = utimens = fallocate = chmod

    def setxattr(self, path, name, value, options, position=0):
        self.failing_syncs, self.failing_path = int(value) if name == "user.fail" else 0, path
        if name == "user.cut":
            random = Random(value)
            self.names = random.choice(self.since_sync)
            self.since_sync = [self.names]
            for file in self.names.values():
                file.cut(random, random.choice([0, 0.5, 0.9, 1]) if value != b"None" else 0)
        return 0


class Disk:
    def __init__(self, path):
        self.path = path

    def cut_power(self, seed=None):
        """Without a seed, every write that was not synced is lost."""
        os.setxattr(self.path, "user.cut", str(seed).encode())

    def fail_syncs(self, times, only=""):
        os.setxattr(self.path / only, "user.fail", str(times).encode())


@contextmanager
def mounted(path):
    from tests.tools import wait_until

    path.mkdir()
    with subprocess.Popen([sys.executable, __file__, path]) as process:
        try:
            wait_until(lambda: path.is_mount() or process.poll() is not None, "the mount")
            assert process.poll() is None
            yield Disk(path)
        finally:
            process.terminate()  # It unmounts.


if __name__ == "__main__":
    import mfusepy

    with suppress(RuntimeError):  # That is how it reports SIGTERM. `mounted` notices a mount that fails.
        mfusepy.FUSE(Operations(), sys.argv[1], foreground=True, nothreads=True, attr_timeout=0, entry_timeout=0)
