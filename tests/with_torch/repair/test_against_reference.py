"""Every copy that `fix` keeps is quiet against its source. The tiny models are synthetic, and the faults seeded."""

import random
import re

import pytest

import dtype_lint
from tests.support import tiny_hybrids, tiny_models
from tests.support.planting import FIRST_MLP_END, plant, with_live_values
from tests.support.running import serious

# Each is a weight to enlarge, and the one that makes up for it, if any.
PLACES = [
    (FIRST_MLP_END, None),
    (r"\.0\..*(up_proj|wi_1)\.(weight|bias)", r"\.0\..*(down_proj|wo)\.weight"),
    (
        r"\.0\..*(v_proj|\.v|v_lin|value)\.(weight|bias)",
        r"\.0\..*(o_proj|\.o|out_lin|attention\.output\.dense)\.weight",
    ),
    (r"\.1\..*(o_proj|\.o|out_lin|attn\.c_proj|attn\.Wo|attention\.(output\.)?dense)\.weight", None),
]
# An epsilon of the first three cannot follow, and enlarging Phi-3's fused layer enlarges its gate too.
MAY_BE_REFUSED = ("gpt-oss", "qwen3.5", "opt", "phi3")


@pytest.mark.parametrize("name", [name for name in tiny_models.MODELS if name not in ("vit", *tiny_hybrids.MODELS)])
def test_a_copy_that_is_kept_is_quiet_against_its_source(name, tmp_path):
    """ViT has only the probe to run it, and observe/run/test_hybrids.py has the hybrids."""
    model = with_live_values(tiny_models.build(name))
    keys = [key for key, _ in model.named_parameters()]
    possible = [place for place in PLACES if all(any(re.search(part or "", key) for key in keys) for part in place)]
    source = tiny_models.save(name, plant(model, *random.Random(name).choice(possible)), tmp_path / "source")
    result = dtype_lint.fix(source, tmp_path / "copy", "fp16")
    assert result.before.verdict == "fail"
    assert (tmp_path / "copy").exists() == (result.outcome == "written")
    assert result.outcome == "written" or name.startswith(MAY_BE_REFUSED), result.rejected_because
    if result.outcome == "written":
        report = dtype_lint.check(tmp_path / "copy", "fp32", reference=source)
        assert serious(report) == [], result.repairs[0].summary
        assert report.reference.outputs.relative_error < 0.01
