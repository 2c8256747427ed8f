"""Where a server is, and how to open a socket to it."""

import os
import socket
from urllib.parse import urlsplit

from ._errors import ConfigurationError

_CONNECT_SECONDS = 5


class Address:
    """A server that somebody else runs, at `http(s)://HOST[:PORT][/PREFIX]` or `unix:PATH`."""

    def __init__(self, url: str, token: str | None) -> None:
        token = (os.environ.get("CINDERBOX_TOKEN", "") if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):
            raise ConfigurationError("the token must be printable ASCII")
        self.url = url.strip()
        self.prefix = ""
        self._tcp: tuple[str, int] | None = None
        self._tls = None
        host = "localhost" if self.url.startswith("unix:") else self._parse_http()
        self.headers = f"Host: {host}\r\n" + (f"Authorization: Bearer {token}\r\n" if token else "")
        if self.url.lower().startswith("https:"):
            import ssl  # slow to import

            self._tls = ssl.create_default_context()

    def _parse_http(self) -> str:
        # The message leaves the URL out, in case it holds a password.
        problem = ConfigurationError(
            "the URL must be http://HOST:PORT, https://HOST or unix:PATH, without credentials"
            " (pass token=) or a query"
        )
        try:
            parts = urlsplit(self.url)
            port = parts.port or {"http": 80, "https": 443}[parts.scheme]
        except (ValueError, KeyError):
            raise problem from None
        is_plain = all("!" <= each <= "~" and each not in "@?#" for each in self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or not is_plain:
            raise problem
        self._tcp = parts.hostname, port
        self.prefix = parts.path.rstrip("/")
        return parts.netloc

    def connect(self) -> socket.socket:
        """Blocks. Raises OSError."""
        if not self._tcp:
            return self._connect_unix()
        plain = socket.create_connection(self._tcp, _CONNECT_SECONDS)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if not self._tls:
            return plain
        try:
            return self._tls.wrap_socket(plain, server_hostname=self._tcp[0])
        except OSError as error:
            if isinstance(error, ValueError):  # ssl.SSLCertVerificationError
                raise ConfigurationError(
                    f"cannot trust {self.url}: {error}; name a private CA in SSL_CERT_FILE"
                ) from None
            raise

    def _connect_unix(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(_CONNECT_SECONDS)
            connection.connect(self.url.removeprefix("unix:"))
        except OSError:
            connection.close()
            raise
        return connection

    def close(self) -> None:
        """Gives up whatever keeps the server there."""

    def after_fork(self) -> None:
        """Called in the child."""
