"""Who may talk to the server. No I/O happens here."""

import ipaddress
import secrets
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Self
from urllib.parse import urlsplit


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Access:
    token: str | None = field(repr=False)

    @classmethod
    def for_bind(cls, host: str, token: str | None) -> Self:
        """Anything but loopback needs a token, so one is made if none is given."""
        return cls(token or (None if is_loopback(host) else secrets.token_urlsafe(18)))

    def refusal(self, host: str, origin: str | None, token: str) -> tuple[HTTPStatus, str] | None:
        """Why a request with these Host and Origin headers and this token is refused, if it is."""
        if self.token is not None:
            # No other web page knows the token, so it needs no help from the headers.
            if secrets.compare_digest(token.encode(errors="replace"), self.token.encode()):
                return None
            return HTTPStatus.UNAUTHORIZED, "a token is needed"
        try:
            # A name that merely resolves to this machine is how DNS rebinding gets in.
            if not is_loopback(urlsplit(f"//{host}").hostname or ""):
                return HTTPStatus.FORBIDDEN, "without a token, only a loopback Host is served"
            if origin is not None and urlsplit(origin).netloc.lower() != host.lower():
                return HTTPStatus.FORBIDDEN, "without a token, other web pages are refused"
        except ValueError:
            return HTTPStatus.BAD_REQUEST, "the Host or Origin header is malformed"
        return None
