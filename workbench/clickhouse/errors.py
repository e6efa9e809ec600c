"""Translate server, driver and network errors into short messages."""

import re

from workbench.errors import WorkbenchError

_CODE = re.compile(r"[Cc]ode: (\d+)")
_NAME = re.compile(r" ?\(([A-Z][A-Z0-9_]{3,})\)(?=\s*(?:$|\(version|\(for url|, Stack trace))")
_PREFIX = re.compile(r"(?:Code: \d+\.\s*)?DB::\w*Exception: (?:Received from \S+ )?")
_TRAILER = re.compile(r",? ?Stack trace|\s*\(version \d|\s*\(for url |\s*__exception__")
# What follows these repeats the query, or lists the whole grammar.
_ECHO = re.compile(
    r"[:.,]? (?:[Ii]n scope (?=SELECT|WITH|\(| )|while executing 'FUNCTION|Expected one of:"
    r"|While executing \w)"
)
_HINT = re.compile(r"Maybe you meant:? .*")
_DENIED = re.compile(
    r"(?P<user>\S+): Not enough privileges\..*? have (?:the )?grant "
    r"(?P<grant>.+? ON (?:`[^`]*`|[\w*]|\.(?=[`\w*]))+)"
)
_AUTHENTICATION_CODES = (192, 193, 194, 516)
_CHECK_TLS = "Check secure, port and client_cert in the profile."
# By the class name of a cause, most specific first.
_NETWORK_MESSAGES = (
    (
        ("ProxyError",),
        "The proxy set in the environment cannot reach {server}. Add the host to NO_PROXY.",
    ),
    (
        ("SSLCertVerificationError", "CertificateError"),
        "The certificate of {server} is not trusted: {reason}. "
        "For a private CA, set SSL_CERT_FILE to its certificate.",
    ),
    (
        ("NewConnectionError", "NameResolutionError", "ConnectTimeoutError"),
        "Cannot reach ClickHouse at {server}. Check that it runs, and the profile's host and port.",
    ),
    (
        ("ReadTimeoutError",),
        "{server} did not answer in time. Raise send_receive_timeout in the profile.",
    ),
    (("SSLError",), "TLS with {server} failed: {reason}. " + _CHECK_TLS),
    (
        ("ProtocolError", "ConnectionError", "_IncompleteResponseError"),
        "The connection to {server} broke before the answer was complete. "
        "A query can be run again; a write may or may not have happened.",
    ),
)


class QueryError(WorkbenchError):
    """A query failed. `code` and `name` are ClickHouse's, or None if it gave no answer."""

    def __init__(self, message: str, code: int | None = None, name: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.name = name

    @property
    def is_denied(self) -> bool:
        """Whether the user lacks a grant, or is read-only."""
        return self.name in ("ACCESS_DENIED", "READONLY")

    @classmethod
    def from_text(cls, text: str) -> QueryError:
        code, name = _CODE.search(text), _NAME.search(_TRAILER.split(text)[0].strip())
        return cls(
            extract_error_message(text), int(code[1]) if code else None, name[1] if name else None
        )


class QueryAbortedError(QueryError):
    """The client aborted a query that the server may still be running."""


def extract_error_message(text: str) -> str:
    """ClickHouse's message, without the code, stack, version, URL or echoed query."""
    message = _NAME.sub("", _TRAILER.split(_PREFIX.split(text)[-1])[0].strip())
    message = re.sub(r"\. \.$", ".", message)
    if denied := _DENIED.search(message):
        user, grant = denied["user"], denied["grant"]
        return f"Not enough privileges. An administrator must run: GRANT {grant} TO {user}"
    head, *echo = _ECHO.split(message, maxsplit=1)
    if not echo:
        return head
    hint = _HINT.search(echo[0])
    ending = "" if head.endswith((".", "?")) else "."
    return head + ending + (f" {hint[0]}" if hint else "")


def translate_driver_error(error: BaseException, server: str, connected: bool) -> QueryError:
    """The driver's or the network's failure, as an error with a cause and a remedy."""
    text = str(error)
    if getattr(error, "code", None) or _PREFIX.search(text):
        failure = QueryError.from_text(text)
        if failure.code in _AUTHENTICATION_CODES:
            message = f"{server} refused the user name or password. Check them in the profile."
            return QueryError(message, failure.code, failure.name)
        return failure
    if status := re.search(r"HTTP status (\d+)", text):
        return QueryError(
            f"{server} answered HTTP {status[1]}, not as ClickHouse would. "
            "Check the profile's host and port, and any proxy in between."
        )
    causes = _list_causes(error)
    for kinds, message in _NETWORK_MESSAGES:
        for cause in reversed(causes):
            if type(cause).__name__ in kinds:
                if "ProtocolError" in kinds and not connected:
                    return QueryError(f"{server} hung up at once. {_CHECK_TLS}")
                reason = getattr(cause, "verify_message", None) or getattr(cause, "reason", cause)
                kind = QueryAbortedError if "ReadTimeoutError" in kinds else QueryError
                return kind(message.format(server=server, reason=reason))
    return QueryError(extract_error_message(text))


def is_connection_refused(error: BaseException) -> bool:
    """Whether nothing was listening, so that nothing was sent."""
    return any(isinstance(cause, ConnectionRefusedError) for cause in _list_causes(error))


def _list_causes(error: BaseException | None) -> list[BaseException]:
    return [error, *_list_causes(error.__cause__ or error.__context__)] if error else []
