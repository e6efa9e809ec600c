"""From the text of a message's fields to exact values. No price or size passes through a float."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC
from decimal import Decimal, InvalidOperation

import pyarrow as pa
import pyarrow.compute as pc

from workbench.errors import WorkbenchError
from workbench.times import parse_time

YEARS = range(2000, 2100)  # in which a trade's time may lie
_PRODUCT = r"[A-Z0-9][A-Z0-9._-]{0,63}"


@dataclass(frozen=True)
class FieldType:
    """Text that matches `canonical_pattern` is cast directly. The rest is normalized first."""

    type: pa.DataType
    canonical_pattern: str
    normalize_text: Callable[[str], str]

    def convert_texts(self, texts: pa.Array) -> tuple[pa.Array, dict[int, str]]:
        """The values, and what is wrong at each position that has none. Blanks become null."""
        if texts.type == self.type != pa.string():
            return texts, {}
        # Arrow's own casts wrap large decimals around, so they see only what the pattern passed.
        noncanonical = pc.invert(
            pc.match_substring_regex(texts, f"^(?:{self.canonical_pattern})$")
        ).fill_null(False)
        try:
            return self._normalize_and_cast(texts, noncanonical)
        except pa.ArrowInvalid:  # the right shape and still wrong, as a thirteenth month is
            return self._normalize_and_cast(texts, texts.is_valid())

    def _normalize_and_cast(
        self, texts: pa.Array, noncanonical: pa.Array
    ) -> tuple[pa.Array, dict[int, str]]:
        normalized: list[str | None] = []
        problems = {}
        indexes = pc.indices_nonzero(noncanonical).to_pylist()
        for index, text in zip(indexes, texts.filter(noncanonical).to_pylist(), strict=True):
            try:
                normalized.append(self.normalize_text(text.strip()) if text.strip() else None)
            except ValueError as error:
                normalized.append(None)
                problems[index] = f"{text[:40]!r} {error}"
        if normalized:
            texts = pc.replace_with_mask(texts, noncanonical, pa.array(normalized, pa.string()))
        return texts.cast(self.type), problems


def _normalize_decimal(text: str, decimals: int = 18, digits: int = 20) -> str:
    try:
        number = Decimal(text)
    except InvalidOperation:
        raise ValueError("is not a number: write it as 1234.5") from None
    if not number.is_finite() or number < 0:
        raise ValueError("is not a number of zero or more")
    if not number:
        return "0"
    if not -decimals <= number.adjusted() < digits:
        raise ValueError(f"is outside 1e-{decimals} to 1e{digits}")
    whole, _, fraction = f"{number:f}".partition(".")
    fraction = fraction.rstrip("0")
    if len(fraction) > decimals:
        raise ValueError(f"has more than {decimals} decimals")
    return f"{whole}.{fraction}".rstrip(".")


def _normalize_count(text: str) -> str:
    # A spreadsheet's 9.00701E+08 has lost digits, and would make different trades look alike.
    if re.fullmatch(r"\d{1,3}([,.\s]\d{3}){2,}", text):  # one group alone may be decimals
        text = re.sub(r"\D", "", text)
    if not (whole := re.fullmatch(r"(\d{1,18})(\.0{0,2})?", text, re.ASCII)):
        raise ValueError("is not a whole number written out in up to 18 digits")
    return whole[1]


def _make_text_type(pattern: str, case: Callable[[str], str], meaning: str) -> FieldType:
    def normalize(text: str) -> str:
        if not re.fullmatch(pattern, case(text)):
            raise ValueError(f"is not {meaning}")
        return case(text)

    return FieldType(pa.string(), pattern, normalize)


def _normalize_time(text: str) -> str:
    try:
        time = parse_time(text)
    except ValueError:
        raise ValueError("is not a time with one meaning: write 2025-11-12T07:20:11Z") from None
    if time.year not in YEARS:
        raise ValueError(f"is outside the years {YEARS[0]} to {YEARS[-1]}")
    return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC).isoformat()


DECIMAL = FieldType(pa.decimal128(38, 18), r"\d{1,20}(\.\d{1,18})?", _normalize_decimal)
COUNT = FieldType(pa.int64(), r"\d{1,18}", _normalize_count)
TIME = FieldType(
    pa.timestamp("us", "UTC"), r"20\d\d-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,6})?Z", _normalize_time
)
PRODUCT = _make_text_type(_PRODUCT, str.upper, "a product such as BTC-USD")
SIDE = _make_text_type("buy|sell", str.lower, "buy or sell")


def parse_product_ids(products: str | Sequence[str]) -> list[str]:
    """Products that a user named, in a list or with commas or spaces between them."""
    text = products if isinstance(products, str) else " ".join(map(str, products))
    names = list(dict.fromkeys(text.upper().replace(",", " ").split()))
    if not names or not all(re.fullmatch(_PRODUCT, name) for name in names):
        raise WorkbenchError(f"{products!r} does not name products. Write them as BTC-USD ETH-USD.")
    return names
