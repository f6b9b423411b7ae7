"""The examples in the docs that use the probe."""

import pytest

from tests.support import tiny_diffusion
from tests.support.doc_examples import enter_stand_ins, run, runnable


@pytest.mark.parametrize("example", runnable("torch"), ids=str)
def test_examples_with_the_probe_run(example, tmp_path, monkeypatch):
    enter_stand_ins(tmp_path, monkeypatch)
    if "my-pipeline" in example.text:
        tiny_diffusion.pipeline("sd").save_pretrained("my-pipeline")
    run(example)
