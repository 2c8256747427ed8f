"""The files of a run or a session.

A relative path has been normalized by the supervisor, and is followed through no link. An absolute
one means what it means to a command.
"""

import contextlib
import errno
import itertools
import os
import stat
import zlib
from collections.abc import Iterator
from typing import IO, Any

MAX_LISTED = 65536
MAX_COLLECTED = 10000

Stamp = tuple[int, int, int, int]
Stamps = dict[str, Stamp]


class Workdir:
    def __init__(self, root: str, prefix: str) -> None:
        self.root = root
        self.prefix = prefix  # of the driver's own files, which may be in here too

    def _locate(self, path: str) -> str:
        whole = os.path.join(self.root, path)
        if not os.path.isabs(path) and os.path.realpath(whole) != whole:
            raise OSError(errno.ELOOP, "a link")
        return whole

    def _walk(self, directory: str = "") -> Iterator[tuple[str, os.stat_result]]:
        try:
            names = sorted(os.listdir(os.path.join(self.root, directory)))
        except OSError:
            return
        for name in names:
            path = os.path.join(directory, name)
            try:
                info = os.lstat(os.path.join(self.root, path))
            except OSError:
                continue
            if path.startswith(self.prefix) or name == "__pycache__":
                continue
            yield path, info
            if stat.S_ISDIR(info.st_mode) and path.count("/") < 40:
                yield from self._walk(path)

    def write(self, path: str, data: bytes) -> None:
        """If it does not fit, an older file of that name stays as it was."""
        if os.path.isabs(path):
            _overwrite(path, data)
            return
        whole = self._beside(path)
        draft = os.path.join(self.root, f"{self.prefix}-draft-{os.getpid()}")
        try:
            os.makedirs(os.path.dirname(whole), exist_ok=True)
            with _create(draft, data) as file:
                file.write(data)
            os.replace(draft, whole)
        finally:
            if os.path.exists(draft):
                os.remove(draft)

    def read(self, path: str) -> bytes:
        whole = self._locate(path)
        if not os.path.isfile(whole):
            is_other = os.path.exists(path) if os.path.isabs(path) else os.path.isdir(whole)
            raise OSError(errno.EISDIR if is_other else errno.ENOENT, "no regular file")
        with open(whole, "rb") as file:
            return file.read()

    def delete(self, path: str) -> None:
        whole = self._beside(path)
        (os.rmdir if stat.S_ISDIR(os.lstat(whole).st_mode) else os.remove)(whole)

    def _beside(self, path: str) -> str:
        """As _locate(), but the last component may be a link."""
        directory, name = os.path.split(path)
        return os.path.join(self._locate(directory) if directory else self.root, name)

    def listing(self) -> dict[str, Any]:
        entries = list(itertools.islice(self._walk(), MAX_LISTED + 1))
        if len(entries) > MAX_LISTED:
            raise OSError(errno.E2BIG, "too many files")
        files = [_describe(path, info) for path, info in entries if not _reason_to_skip(path, info)]
        return {"files": files, "omitted": len(entries) - len(files)}

    def _stamp(self, path: str, info: os.stat_result) -> Stamp:
        """With a checksum: a program can set a file's times back, and mmap() may move none."""
        checksum = 0
        if stat.S_ISREG(info.st_mode):
            with contextlib.suppress(OSError):
                checksum = _checksum(os.path.join(self.root, path))
        return info.st_ino, info.st_size, info.st_mtime_ns, checksum

    def stamps(self) -> Stamps:
        return {path: self._stamp(path, info) for path, info in self._walk()}

    def _changed(self, before: Stamps) -> Iterator[tuple[str, os.stat_result]]:
        for path, info in self._walk():
            if stat.S_ISDIR(info.st_mode):
                continue
            if path not in before or before[path] != self._stamp(path, info):
                yield path, info

    def changes(self, before: Stamps, file_bytes: int, total_bytes: int) -> dict[str, Any]:
        """The `files` and `skipped` of a Result, with as much data as those two allow."""
        files, skipped = [], []
        for count, (path, info) in enumerate(self._changed(before)):
            if count == MAX_COLLECTED:
                reason = f"there are more than {count} entries, and this and the rest are left out"
                skipped.append({"path": _printable(path), "reason": reason})
                break
            file, reason = _describe(path, info), _reason_to_skip(path, info)
            if not reason and file_bytes and info.st_size <= min(file_bytes, total_bytes):
                total_bytes -= info.st_size
                try:
                    file["data"] = self.read(path)
                except OSError:
                    reason = "it cannot be read"
            if reason:
                skipped.append({"path": _printable(path), "reason": reason})
            else:
                files.append(file)
        return {"files": files, "skipped": skipped}


def _create(path: str, data: bytes) -> IO[bytes]:
    """A file that starts as a program does may be executed, as in a local sandbox."""
    mode = 0o777 if data[:4].startswith((b"#!", b"\x7fELF")) else 0o666
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode))


def _overwrite(path: str, data: bytes) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(errno.EISDIR, "no regular file")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if os.path.exists(path):
        disk = os.statvfs(path)
        if len(data) > os.stat(path).st_blocks * 512 + disk.f_bavail * disk.f_frsize:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with _create(path, data) as file:
        file.write(data)


def _checksum(path: str) -> int:
    """Skips holes, so that a huge sparse file costs nothing."""
    checksum = offset = 0
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        while block := os.pread(fd, 1 << 16, offset):
            if block != bytes(len(block)):
                checksum = zlib.crc32(block, zlib.crc32(b"%d" % offset, checksum))
            offset = os.lseek(fd, offset + (1 << 16), os.SEEK_DATA) >> 16 << 16
    except OSError as error:
        if error.errno != errno.ENXIO:  # there is no more data
            raise
    finally:
        os.close(fd)
    return checksum


def _printable(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")


def _reason_to_skip(path: str, info: os.stat_result) -> str:
    if not stat.S_ISREG(info.st_mode) and not stat.S_ISDIR(info.st_mode):
        return "it is not a regular file"
    return "" if _printable(path) == path else "its name is not UTF-8"


def _describe(path: str, info: os.stat_result) -> dict[str, Any]:
    is_directory = stat.S_ISDIR(info.st_mode)
    return {
        "path": _printable(path),
        "type": "directory" if is_directory else "file",
        "size": 0 if is_directory else info.st_size,
        "modified_at": info.st_mtime,
    }
