"""Whatever a checkpoint's shapes and config are, a run stops on purpose. Any other error in it would be ours."""

import random
from contextlib import suppress
from functools import cache

import numpy as np
import pytest

import dtype_lint
from tests.support import tiny_models
from tests.support.checkpoints import config_of, load, save
from tests.support.mutations import mutated


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    @cache
    def tensors_and_config(name):
        folder = tmp_path_factory.mktemp("tiny")
        tiny_models.build(name).save_pretrained(folder)
        return load(folder), config_of(folder)

    return tensors_and_config


@pytest.mark.parametrize(
    ("name", "settings", "shortened", "reason"),
    [
        ("deepseek-v3", {"n_group": 5}, None, "12 experts do not form 5 groups"),
        ("deepseek-v3", {}, "e_score_correction_bias", "not all for 12 experts"),
        ("t5", {"relative_attention_max_distance": 8}, None, "cannot cover a distance of 8"),
        ("t5", {"decoder_start_token_id": 10**15}, None, "no row for each of the decoder tokens"),
        ("gpt-oss", {}, "sinks", "sinks are not one for each of 4 heads"),
        ("qwen3-next", {}, "dt_bias", "not all for 4 heads"),
    ],
)
def test_a_step_that_does_not_fit_says_why(name, settings, shortened, reason, tiny, tmp_path):
    tensors, config = tiny(name)
    tensors = {
        key: np.resize(values, 3) if key.endswith(shortened or "?") else values for key, values in tensors.items()
    }
    report = dtype_lint.check(save(tmp_path, tensors, config | settings), "fp16")
    assert report.verdict != "pass"
    assert any(reason in skipped.reason for skipped in report.coverage.skipped)


@pytest.mark.parametrize("seed", range(50))
def test_random_damage_gives_a_report_or_a_named_error(seed, tiny, tmp_path):
    chooser = random.Random(seed)
    name = chooser.choice(sorted(tiny_models.MODELS))
    tensors, config, change = mutated(*tiny(name), chooser)
    with suppress(dtype_lint.SourceError):
        report = dtype_lint.check(save(tmp_path, tensors, config), "fp16")
        assert report.coverage.tensors.read == report.coverage.tensors.total or report.verdict != "pass", change
