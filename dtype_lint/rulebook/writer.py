"""Filling in a check's words, to make a finding."""

from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from dtype_lint.results.findings import ChannelProfile, Finding
from dtype_lint.rulebook.schema import Check
from dtype_lint.util.text import number, printable


class Writer(Struct, frozen=True):
    check: Check
    # A module's name as a message should give it.
    shorten: Callable[[str], str]
    target: str
    # The dtype to advise where fp16 is too narrow.
    wider: str

    def threshold(self, name: str) -> float:
        return self.check.threshold(name)

    def finding(
        self,
        outcome: str,
        module: str = "",
        *,
        tensor: str | None = None,
        subject: str = "",
        channel: int | None = None,
        count: int | None = None,
        value: float | None = None,
        limit: float | None = None,
        keep_fp32: Sequence[str] = (),
        keep_unquantized: Sequence[str] = (),
        derived_from: Iterable[str] = (),
        profile: ChannelProfile | None = None,
        **details: str | float,
    ) -> Finding:
        check, chosen = self.check, self.check.outcomes[outcome]
        given = {"module": module, "short": self.shorten(module), "tensor": tensor, "channel": channel}
        given |= {"count": f"{count or 0:,}", "ch": "" if channel is None else f" ch{channel}"}
        given |= {"target": self.target, "wider": self.wider}
        words = {name: _word(fact) for name, fact in {**given, "value": value, "limit": limit, **details}.items()}
        how, effect, fix = (
            (default if text is None else text).format_map(words).strip()
            for text, default in ((chosen.how, check.how), (chosen.effect, check.effect), (chosen.fix, check.fix))
        )
        return Finding(
            rule=check.id,
            outcome=outcome,
            subject=subject,
            severity=chosen.severity,
            evidence=chosen.evidence or check.evidence,
            module=module,
            tensor=tensor,
            channel=channel,
            count=count,
            value=None if value is None else float(value),
            limit=None if limit is None else float(limit),
            message=chosen.message.format_map(words).strip(),
            how=how,
            effect=effect,
            fix=fix,
            keep_fp32=list(keep_fp32),
            keep_unquantized=list(keep_unquantized),
            derived_from=list(derived_from),
            profile=profile,
        )


def _word(fact: object) -> str:
    return number(fact) if isinstance(fact, float) else printable(str(fact))
