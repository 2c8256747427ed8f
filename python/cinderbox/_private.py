"""The server that a client starts for itself."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence

from ._address import Address
from ._errors import ConfigurationError
from ._io import poll

Option = str | float | bool | os.PathLike[str] | Sequence[str] | None

_START_SECONDS = 60
_STOP_SECONDS = 30  # a remote back end has sandboxes to delete
_MAX_DIRECTORY_BYTES = 70  # a socket's whole path has room for 107
# Settings for a public server, which the caller's environment may hold.
_NOT_INHERITED = (
    "CINDERBOX_TLS_CERT",
    "CINDERBOX_TLS_KEY",
    "CINDERBOX_NO_AUTH",
    "CINDERBOX_TENANTS",
)


def _find_binary() -> str:
    """The one installed with this package comes first: its directory need not be on PATH."""
    places = [
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", "posix_user"),
        os.environ.get("PATH", os.defpath),
    ]
    name = os.environ.get("CINDERBOX_BINARY") or "cinderbox"
    if binary := shutil.which(name, path=os.pathsep.join(places)):
        return os.path.abspath(binary)
    raise ConfigurationError(
        f"cannot find the program {name!r}, which runs only on Linux. Start `cinderbox serve` there"
        " and use Client(url, token=...); or install the whole package, or name the program in"
        " CINDERBOX_BINARY"
    )


def mount_options(mounts: Mapping[str, str | os.PathLike[str]]) -> list[str]:
    """With absolute paths, since the server may be started again after a chdir()."""
    if not isinstance(mounts, Mapping) or any("=" in name for name in mounts):
        raise ConfigurationError('mounts= takes names and paths, such as {"sales": "/srv/sales"}')
    paths = {name: os.path.expanduser(path) for name, path in mounts.items()}
    return [f"{name}={path and os.path.join(os.getcwd(), path)}" for name, path in paths.items()]


def _to_arguments(options: Mapping[str, Option]) -> list[str]:
    arguments = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            arguments.append(flag)
        elif isinstance(value, Sequence) and not isinstance(value, str):
            arguments += [f"{flag}={each}" for each in value]
        elif value is not None and value is not False:
            arguments.append(f"{flag}={value}")
    return arguments


def _environment(options: Mapping[str, Option], token: str) -> dict[str, str]:
    defaults = {
        "CINDERBOX_PYTHON": sys.executable,
        "CINDERBOX_LOG_LEVEL": "warning",
        "CINDERBOX_IDLE": "8760h",  # no session is abandoned while its owner lives
        "CINDERBOX_USER": "root",  # as `cinderbox run` does, it stays whoever started it
    }
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    off = {f"CINDERBOX_{name.upper()}": "0" for name, value in options.items() if value is False}
    return defaults | inherited | off | {"CINDERBOX_TOKEN": token}


def _new_url() -> str:
    directory = tempfile.gettempdir()
    if len(os.fsencode(directory)) > _MAX_DIRECTORY_BYTES:
        directory = "/tmp"
    return f"unix:{directory}/cinderbox-{os.urandom(8).hex()}.sock"


def _stop(process: "subprocess.Popen[bytes]", url: str) -> None:
    try:
        process.communicate(timeout=_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    if process.returncode < 0 and os.path.exists(path := url.removeprefix("unix:")):
        os.unlink(path)


class PrivateServer(Address):
    """It exits when its stdin closes, so it cannot outlive this process, however that ends.

    A forked child uses its parent's server while that lasts. Whoever finds the server gone starts
    another.
    """

    def __init__(self, options: Mapping[str, Option]) -> None:
        token = os.urandom(24).hex()
        super().__init__(_new_url(), token)
        self._command = [_find_binary(), "serve", "--exit-with-stdin", *_to_arguments(options)]
        self._environment = _environment(options, token)
        self._directory = ""
        with contextlib.suppress(OSError):  # it has been removed
            self._directory = os.getcwd()
        self._lock = threading.Lock()
        self._start()

    def _start(self) -> None:
        self.url = _new_url()
        # Where the first one started, since an option may be a relative path.
        directory = self._directory if os.access(self._directory, os.X_OK) else None
        command = [*self._command, "--listen", self.url]
        # In a session of its own, so that Ctrl-C interrupts a call and leaves the server be.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=directory,
            env=self._environment,
            bufsize=0,
            start_new_session=True,
        )
        self._stop: weakref.finalize[..., PrivateServer]
        self._stop = weakref.finalize(self, _stop, self._process, self.url)
        assert self._process.stdout
        self._stdout = self._process.stdout
        if not poll([self._stdout.fileno()], _START_SECONDS):
            self._process.kill()
            self._stop()
            raise ConfigurationError(f"the server did not start within {_START_SECONDS} s")
        if not self._stdout.read(4096).startswith(b"listening on "):
            self._stop()
            raise ConfigurationError(self._ask_why(command, directory))

    def _ask_why(self, command: list[str], directory: str | None) -> str:
        """Its stderr is ours, so that its warnings are seen. To quote it takes a second try."""
        again = subprocess.run(
            command,
            input=b"",
            capture_output=True,
            cwd=directory,
            env=self._environment,
            timeout=_START_SECONDS,
        )
        said = again.stderr.decode(errors="replace").strip().removeprefix("cinderbox: ")
        return said or f"the server exited with status {self._process.returncode}"

    def _is_there(self) -> bool:
        """It prints nothing after its first line, so a readable stdout is a closed one."""
        has_exited = self._stdout.closed or poll([self._stdout.fileno()], 0)
        return not has_exited and os.path.exists(self.url.removeprefix("unix:"))

    def connect(self) -> socket.socket:
        with self._lock:
            if not self._is_there():
                self._stop()
                self._start()
        return super().connect()

    def close(self) -> None:
        with self._lock:
            self._stop()

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._stop.detach()
        self._stop = weakref.finalize(self, self._stdout.close)
        self._process.returncode = 0  # it is not this process's to wait for
        assert self._process.stdin
        self._process.stdin.close()
