"""Token estimates that calibrate themselves from the usage that a provider reports.

A prompt's tokens are modelled as a rate for ASCII bytes, a rate for all other bytes, and a constant
for the provider's hidden framing. A Kalman filter learns the three. Tokenizers differ most outside
ASCII, so that rate starts as the least certain and moves first.
"""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, field

from warmfront.wire.blocks import encode
from warmfront.wire.outline import BYTES_PER_TOKEN

_ASCII = bytes(range(128))
_PRIOR = (1 / BYTES_PER_TOKEN, 1 / 3, 0.0)
_PRIOR_SPREAD = (0.05, 0.2, 300.0)
# What may change from one call to the next, as the text changes its subject or its script.
_DRIFT = (0.0005, 0.002, 60.0)
_RATE_RANGE = (0.05, 1.5)
_THREE = Meta(min_length=3, max_length=3)
_Vector = Annotated[list[float], _THREE]


class TextSize(NamedTuple):
    ascii: int
    other: int

    def plus(self, more: "TextSize") -> "TextSize":
        return TextSize(self.ascii + more.ascii, self.other + more.other)


def size_of_text(text: str) -> TextSize:
    data = text.encode()
    other = len(data.translate(None, _ASCII))
    return TextSize(len(data) - other, other)


def size_of_json(value: object, size: int) -> TextSize:
    """`size` is the outline's, which counts media by what they are billed as, not by their encoded length."""
    other = min(len(encode(value).translate(None, _ASCII)), size)
    return TextSize(size - other, other)


def _diagonal(spreads: tuple[float, ...]) -> list[list[float]]:
    return [[spread**2 * (row == column) for column in range(3)] for row, spread in enumerate(spreads)]


class Calibration(Struct):
    weights: _Vector = field(default_factory=lambda: list(_PRIOR))
    covariance: Annotated[list[_Vector], _THREE] = field(default_factory=lambda: _diagonal(_PRIOR_SPREAD))

    def text(self, size: TextSize) -> float:
        return self.weights[0] * size.ascii + self.weights[1] * size.other

    def request(self, size: TextSize) -> int:
        # The constant also absorbs errors in the rates, so it must not outweigh a much smaller prompt.
        return round(max(self.text(size) + self.weights[2], self.text(size) / 2))

    def learn(self, size: TextSize, tokens: int) -> None:
        """Afterwards the estimate for this very request is `tokens`."""
        inputs, drift = (size.ascii, size.other, 1), _diagonal(_DRIFT)
        spread = [[self.covariance[i][j] + drift[i][j] for j in range(3)] for i in range(3)]
        pull = [sum(row[j] * inputs[j] for j in range(3)) for row in spread]
        variance = sum(pull[i] * inputs[i] for i in range(3)) + 1
        error = tokens - self.text(size) - self.weights[2]
        low, high = _RATE_RANGE
        rates = [min(max(self.weights[i] + pull[i] * error / variance, low), high) for i in (0, 1)]
        self.weights = [*rates, tokens - rates[0] * size.ascii - rates[1] * size.other]
        self.covariance = [[spread[i][j] - pull[i] * pull[j] / variance for j in range(3)] for i in range(3)]
