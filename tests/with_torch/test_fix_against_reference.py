"""Every copy that `fix` keeps is quiet against its source. The tiny models are synthetic, and the faults seeded."""

import random
import re

import pytest

import dtype_lint
from tests.support import tiny_models
from tests.support.planting import FIRST_MLP_END, multiply, with_live_values
from tests.support.running import serious

# Each is a weight to enlarge, and the one that makes up for it, if any.
PLACES = [
    (r"\.0\..*(up_proj|wi_1)\.(weight|bias)", r"\.0\..*(down_proj|wo)\.weight"),
    (
        r"\.0\..*(v_proj|\.v|v_lin|value)\.(weight|bias)",
        r"\.0\..*(o_proj|\.o|out_lin|attention\.output\.dense)\.weight",
    ),
    (r"\.1\..*(o_proj|\.o|out_lin|attn\.c_proj|attn\.Wo|attention\.(output\.)?dense)\.weight", None),
    (r"\.0\.(post_attention_layernorm|ln_2|mlp_norm)\.weight", None),
]


def faults(name, model):
    names = [key for key, _ in model.named_parameters()]
    possible = [place for place in PLACES if all(any(re.search(part or "", key) for key in names) for part in place)]
    chance = random.Random(name)
    for enlarged, undone in [(FIRST_MLP_END, None), *chance.sample(possible, min(len(possible), 1))]:
        if any(re.search(enlarged, key) for key in names):
            yield enlarged, undone


@pytest.mark.parametrize("name", [*tiny_models.MODELS, *tiny_models.WRAPPED_MODELS])
def test_a_copy_that_is_kept_is_quiet_against_its_source(name, tmp_path):
    for number, (enlarged, undone) in enumerate(faults(name, tiny_models.build(name))):
        model, source, copy = (
            with_live_values(tiny_models.build(name)),
            tmp_path / f"in{number}",
            tmp_path / f"{number}",
        )
        for factor in (2**9, *[2**2] * 8):
            multiply(model, enlarged, factor)
            if undone:
                multiply(model, undone, 1 / factor)
            if dtype_lint.check(tiny_models.save(name, model, source), "fp16").repairs:
                break
        result = dtype_lint.fix(source, copy, "fp16")
        print("OUTCOME", name, number, result.outcome, result.rejected_because, result.unverified)
        if result.outcome == "written":
            report = dtype_lint.check(copy, "fp32", reference=source)
            assert serious(report) == [], (enlarged, result.repairs[0].summary)
            assert report.reference.outputs.relative_error < 0.01
        else:
            assert not copy.exists()
