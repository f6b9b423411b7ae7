"""What verifying some repairs showed."""

from msgspec import Struct, field

from dtype_lint.results.fix import OutputCheck


class Verification(Struct):
    output_checks: list[OutputCheck] = field(default_factory=list)
    confirmed: list[str] = field(default_factory=list)
    unverified: list[str] = field(default_factory=list)
    # The first reason not to keep the copy.
    rejection: str | None = None

    def reject(self, reason: str | None) -> None:
        self.rejection = self.rejection or reason
