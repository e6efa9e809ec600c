"""Errors in the form that ClickHouse sends them."""

import re

CODES = {
    "BAD_ARGUMENTS": 36,
    "NOT_IMPLEMENTED": 48,
    "SYNTAX_ERROR": 62,
    "NOT_ENOUGH_SPACE": 243,
    "CANNOT_DECOMPRESS": 271,
    "SESSION_NOT_FOUND": 372,
    "SESSION_IS_LOCKED": 373,
    "ACCESS_DENIED": 497,
    "AUTHENTICATION_FAILED": 516,
    "STD_EXCEPTION": 1001,
}
_STATUSES = {
    400: {6, 26, 27, 36, 38, 41, 53, 62, 72, 117, 271},
    403: {164, 497, 516},
    404: {46, 47, 50, 56, 60, 73, 81, 115, 372},
    501: {48},
}


class RequestError(Exception):
    """A request that failed, in the engine or before it."""

    def __init__(self, text: str, name: str | None = None) -> None:
        super().__init__(f"Code: {CODES[name]}. DB::Exception: {text} ({name})" if name else text)
        found = re.search(r"Code: (\d+)", str(self))
        self.code = int(found[1]) if found else CODES["STD_EXCEPTION"]

    @property
    def status(self) -> int:
        return next((status for status, codes in _STATUSES.items() if self.code in codes), 500)

    @property
    def body(self) -> bytes:
        return f"{self}\n".encode(errors="replace")
