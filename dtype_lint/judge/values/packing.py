"""Marks that a broken packer leaves in codes and zero points."""

from collections.abc import Iterator

from dtype_lint.collect.facts import Facts
from dtype_lint.results.findings import Finding
from dtype_lint.scan.codes import PackingFault
from dtype_lint.weights.scheme import Format
from dtype_lint.weights.weight import LayoutFault, Weight

_MIDDLE_CODE = 8


def check(facts: Facts) -> Iterator[Finding]:
    for weight, scan in facts.scans.items():
        if scan.packing and scan.packing.few_codes:
            yield _few_codes(facts, weight, scan.packing.few_codes)
        elif scan.packing:
            yield _stuck_bits(facts, weight, scan.packing)
        if scan.fault and scan.fault.kind == "spilled-zeros":
            yield _spilled_zeros(facts, weight, scan.fault)


def _few_codes(facts: Facts, weight: Weight, codes: tuple[int, ...]) -> Finding:
    assert weight.scheme is not None
    # With zero points, the low codes alone can stand for both signs.
    is_centred = weight.format is not Format.INT or weight.scheme.weights.symmetric
    has_one_sign = is_centred and (max(codes) <= _MIDDLE_CODE or min(codes) >= _MIDDLE_CODE - 1)
    return facts.rule("broken-packing").finding(
        "one-sign" if has_one_sign else "few-codes",
        weight.module,
        tensor=weight.key,
        count=len(codes),
        codes=", ".join(map(str, codes)),
    )


def _stuck_bits(facts: Facts, weight: Weight, fault: PackingFault) -> Finding:
    return facts.rule("broken-packing").finding(
        "lost-places" if fault.lost_places else "stuck-bits",
        weight.module,
        tensor=weight.key,
        count=fault.lost_places or fault.stuck_bits.bit_count(),
        mask=f"0x{fault.stuck_bits:08X}",
    )


def _spilled_zeros(facts: Facts, weight: Weight, fault: LayoutFault) -> Finding:
    rule, share = facts.rule("broken-packing"), fault.values / weight.scales[0].tensor.size
    return rule.finding(
        "many-zero-points" if share >= rule.threshold("zero-points") else "zero-points",
        weight.module,
        tensor=fault.tensor,
        count=fault.values,
        value=share,
        top=fault.detail,
    )
