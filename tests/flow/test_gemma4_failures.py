"""The two Gemma 4 failures, on synthetic weights."""

import re
import shlex

import numpy as np
import pytest

import dtype_lint
from fixtures.make_synthetic import patch_embedder, standardize, write_all
from tests.support.checkpoints import FIXTURES, load, save
from tests.support.running import cli, only

EMBEDDER = FIXTURES / "gemma4-patch-embedder"
STANDARDIZE = FIXTURES / "gemma4-standardize"
DENSE = "model.vision_embedder.patch_dense"


def test_the_committed_fixtures_are_what_their_script_makes(tmp_path):
    write_all(tmp_path)
    for file in tmp_path.glob("*/*"):
        assert file.read_bytes() == (FIXTURES / file.relative_to(tmp_path)).read_bytes()


def test_the_command_names_the_channel_and_exits_1():
    result = cli("check", EMBEDDER, "--target", "fp16")
    assert result.exit_code == 1
    assert "patch_dense ch1215 exceeds 65504 under fp16" in result.stdout
    # A command stays on one line, so that it can be copied.
    prose = [line for line in result.stdout.splitlines()[1:] if not re.match(r" +(dtype-lint |keep_fp32\()", line)]
    assert max(map(len, prose)) <= 80


def test_real_fp16_arithmetic_overflows_in_that_channel():
    tensors = {name.partition("embedder.")[2]: value.astype(np.float16) for name, value in load(EMBEDDER).items()}
    red = np.tile(np.float32([1, 0, 0]), 16)
    normed = ((red - red.mean()) / np.sqrt(red.var() + 1e-5)).astype(np.float16) * tensors["patch_ln1.weight"]
    # Accumulating in fp32, as GPUs do, does not help.
    total = tensors["patch_dense.weight"].astype(np.float32) @ normed + tensors["patch_dense.bias"]
    with np.errstate(over="ignore"):
        assert np.flatnonzero(np.isinf(total.astype(np.float16))).tolist() == [1215]
    assert only(dtype_lint.check(EMBEDDER, "fp16").findings).value == pytest.approx(total[1215], rel=1e-3)


def test_real_fp16_overflows_where_the_statistics_say():
    mean, scale = (load(STANDARDIZE)[f"model.vision_tower.std_{name}"].astype(float) for name in ("bias", "scale"))
    pooled = mean + np.random.default_rng(0).standard_normal((280, mean.size)) / scale
    with np.errstate(over="ignore"):
        assert np.flatnonzero(np.isinf(pooled.astype(np.float16)).any(axis=0)).tolist() == [731]


@pytest.mark.parametrize("make", [patch_embedder, standardize])
@pytest.mark.parametrize("channel", [0, 77])
def test_the_channel_moves_with_the_weights(make, channel, tmp_path):
    assert only(dtype_lint.check(save(tmp_path, make(channel)), "fp16").findings).channel == channel


@pytest.mark.parametrize("fixture", [EMBEDDER, STANDARDIZE])
def test_bf16_and_the_suggested_flags_pass(fixture):
    assert dtype_lint.check(fixture, "bf16").verdict == "pass"
    flags = shlex.split(re.search("--keep-fp32.*", dtype_lint.check(fixture, "fp16").findings[0].fix).group())
    assert cli("check", fixture, "--target", "fp16", "--fail-on", "unproven", *flags).exit_code == 0


def test_what_a_kept_module_hands_on_must_still_fit():
    report = dtype_lint.check(EMBEDDER, "fp16", keep_fp32=DENSE)
    assert report.verdict == "fail"
    assert report.findings[0].message.endswith("where it is handed to a module that is not kept in fp32")
    assert "handed" not in dtype_lint.check(EMBEDDER, "fp16").findings[0].message
    assert dtype_lint.check(EMBEDDER, "fp16", keep_fp32="vision_embedder").verdict == "pass"


@pytest.mark.parametrize(("peak", "divisor"), [(70_900, 8), (2e6, 128)])
def test_the_suggested_rescale_is_the_smallest_that_leaves_four_times_headroom(peak, divisor, tmp_path):
    broken = save(tmp_path / "broken", patch_embedder(peak=peak))
    assert f"patch_dense by {divisor}," in dtype_lint.check(broken, "fp16").repairs[0].summary
    assert dtype_lint.fix(broken, tmp_path / "fixed", "fp16").after.verdict == "pass"
    assert 4 <= 65504 / (peak / divisor) < 8


def test_the_full_shape(tmp_path):
    tensors = patch_embedder(outputs=3840, patch=48)
    assert tensors[f"{DENSE}.weight"].shape == (3840, 6912)
    found = only(dtype_lint.check(save(tmp_path, tensors), "fp16").findings)
    assert (found.channel, found.count, "solid red" in found.how) == (1215, 1, True)


def test_an_ordinary_image_leads_and_constructed_ones_are_counted(tmp_path):
    tensors = patch_embedder()
    tensors[f"{DENSE}.weight"][[3, 4]] = 0
    tensors[f"{DENSE}.weight"][[3, 4], 20] = 12_000
    found = only(dtype_lint.check(save(tmp_path, tensors), "fp16").findings)
    assert (found.channel, "2 more only on an image built for each" in found.how) == (1215, True)


def test_the_pattern_follows_another_prefix(tmp_path):
    tensors = {name.replace("model.vision_embedder", "base.eye"): value for name, value in patch_embedder().items()}
    assert only(dtype_lint.check(save(tmp_path, tensors), "fp16").findings).module == "base.eye.patch_dense"
