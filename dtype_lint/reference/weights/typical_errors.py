"""The error that is usual for each scheme in one model, and the limit that follows from it."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

import numpy as np

from dtype_lint.reference.weights.cancelling import Balance
from dtype_lint.reference.weights.limits import ErrorLimits, has_integers, is_quantized

# Rounding to a float format gives errors within 1% of their median in nine modules of ten. GPTQ gives 10%.
_EVEN_MODULES, _EVEN_PROJECTIONS = 0.03, 0.05
_FEWEST_MODULES = 10
# A median this far below the scheme's limit means that the reference had been through the same format before.
_LEAST_SHARE_OF_LIMIT = 1 / 6


class TypicalErrors:
    def __init__(self, balances: Sequence[Balance], limits: ErrorLimits) -> None:
        self._limits = limits
        by_scheme, by_projection = defaultdict(list), defaultdict(list)
        for balance in balances:
            by_scheme[_schemes(balance)].append(balance)
            by_projection[_projection(balance)].append(balance.residual)
        self._medians = {key: median(balance.residual for balance in group) for key, group in by_scheme.items()}
        self._even = {key for key, group in by_scheme.items() if self._is_even(group)}
        self._by_projection = {key: np.array(errors) for key, errors in by_projection.items()}

    def median(self, balance: Balance) -> float:
        return self._medians[_schemes(balance)]

    def is_only_rounded(self, balance: Balance) -> bool:
        """Whether its scheme has the same error in nearly every module, as it has without GPTQ and the like."""
        return _schemes(balance) in self._even

    def limit(self, balance: Balance) -> float:
        limit, usual = self._limits.error(balance.pair), self.median(balance)
        if self.is_only_rounded(balance):
            return min(limit, self._limits.threshold("times-even-median") * usual)
        # A method that adds error on purpose adds it everywhere. A fault that is everywhere must not raise the limit.
        if is_quantized(balance.pair) and usual <= limit:
            return max(limit, self._limits.threshold("times-median") * usual)
        return limit

    def has_sound_peers(self, balance: Balance) -> bool:
        """Whether this projection is within its limit in at least half of the layers and experts."""
        return bool((self._by_projection[_projection(balance)] <= self.limit(balance)).mean() >= 0.5)

    def _is_even(self, group: Sequence[Balance]) -> bool:
        pair, usual = group[0].pair, self.median(group[0])
        if not is_quantized(pair) or has_integers(pair) or len(group) < _FEWEST_MODULES:
            return False
        if not _LEAST_SHARE_OF_LIMIT <= usual / self._limits.error(pair) <= 1:
            return False
        by_projection = defaultdict(list)
        for balance in group:
            by_projection[_projection(balance)].append(abs(balance.residual / usual - 1))
        spread = np.quantile(np.concatenate(list(by_projection.values())), 0.9, method="lower")
        # Experts outnumber everything else, so every kind of projection must have a module near the median too.
        return bool(spread < _EVEN_MODULES) and all(
            min(deviations) < _EVEN_PROJECTIONS for deviations in by_projection.values()
        )


def _schemes(balance: Balance) -> tuple[str | None, str | None]:
    return balance.weight.scheme_name, balance.pair.theirs.weight.scheme_name


def _projection(balance: Balance) -> tuple[tuple[str, str], bool]:
    weight = balance.weight
    return weight.place.kind, weight.is_bias
