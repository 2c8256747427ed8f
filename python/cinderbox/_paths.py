"""A session's files at any path, with the rights of its commands. For the adapters.

The file routes reach only the work directory, so the content goes by way of a copy there.
"""

import contextlib
import errno
import os
import secrets
from collections.abc import AsyncIterator

from ._errors import Error, UnavailableError
from ._session import AsyncSession

# Each takes the path, the copy and a size, and exits with an errno.
_READ = f"""
[ -e "$1" ] || exit {errno.ENOENT}
[ -d "$1" ] && exit {errno.EISDIR}
[ -r "$1" ] || exit {errno.EACCES}
command -p head -c "$3" <"$1" >"$2" || exit {errno.EIO}
"""
_WRITE = f"""
[ -d "$1" ] && exit {errno.EISDIR}
case $1 in */*) command -p mkdir -p -- "${{1%/*}}/" || exit {errno.EACCES} ;; esac
[ ! -e "$1" ] || [ -w "$1" ] || exit {errno.EACCES}
trap 'command -p rm -f "$2.old"' EXIT
[ -f "$1" ] && [ -r "$1" ] && {{ command -p cat <"$1" >"$2.old" || exit {errno.ENOSPC}; }}
{{ command -p cat <"$2" && exit; true; }} >"$1" || exit {errno.EACCES}
[ -f "$2.old" ] && command -p cat <"$2.old" >"$1"
exit {errno.ENOSPC}
"""


@contextlib.asynccontextmanager
async def temporary(session: AsyncSession, content: bytes | None = None) -> AsyncIterator[str]:
    """A name in the work directory, for a file that is deleted afterwards."""
    name = f".transfer-{secrets.token_hex(8)}"
    try:
        if content is not None:
            await session.upload({name: content})
        yield name
    finally:
        with contextlib.suppress(Error):
            await session.delete(name)


async def _copy(session: AsyncSession, script: str, path: str, *arguments: str) -> None:
    if not path or "\0" in path:
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), path)
    result = await session.exec(["/bin/sh", "-c", script, "sh", path, *arguments])
    if result.status == "error":
        said = result.stderr.strip().rpartition(": ")[2]
        raise OSError(result.exit_status, said or os.strerror(result.exit_status), path)
    if not result.success:
        raise UnavailableError(f"cannot copy {path!r}: {result.error}")


async def read(session: AsyncSession, path: str, most_bytes: int = 2**62) -> bytes:
    """Up to `most_bytes` of the file. Raises the OSError that open() would."""
    async with temporary(session) as copy:
        await _copy(session, _READ, path, copy, str(most_bytes))
        return await session.read(copy)


async def write(session: AsyncSession, path: str, content: bytes) -> None:
    """Makes directories as needed. Raises the OSError that open() would, and keeps an old file."""
    async with temporary(session, content) as copy:
        await _copy(session, _WRITE, path, copy)
