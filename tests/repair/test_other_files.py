"""`fix` neither breaks, leaks nor loses the files beside a model. The checkpoints are synthetic."""

import json
import os
import stat

import numpy as np
import pytest

import dtype_lint
from dtype_lint.errors import SourceError
from tests.repair.test_claims import LLAMA, words
from tests.repair.test_copied_files import add, model
from tests.repair.test_fix import times, with_large_gain
from tests.support.checkpoints import BF16, config_of, load, noise, save, save_file
from tests.support.drafts import files_in, write
from tests.support.running import cli, only

WIDTH = 128
LORA = "base_model.model.model.layers.0.mlp.down_proj.lora_"


def overflowing(folder, *, tied, **further):
    tensors = load(LLAMA) | further
    times(tensors, "model.layers.0.mlp.down_proj.weight", 3e6)
    if tied:
        del tensors["lm_head.weight"]
    return save(folder, tensors, config_of(LLAMA) | {"tie_word_embeddings": tied})


def obstacle(source):
    output = source.with_name("refused")
    result = dtype_lint.fix(source, output, "fp16")
    assert (result.fails(), output.exists()) == (True, False)
    return " ".join([result.rejected_because or "", *(finding.not_repairable or "" for finding in result.remaining)])


@pytest.mark.parametrize("file", ["value_head.safetensors", "heads/reward.safetensors", "value_head.bin", "medusa.pt"])
def test_a_head_in_its_own_file_stops_only_a_rescale_that_changes_its_input(file, tmp_path):
    for tied in (True, False):
        save_file(overflowing(tmp_path / f"{tied}", tied=tied) / file, {"summary.weight": noise(1, WIDTH)})
    assert file in obstacle(tmp_path / "True")
    assert dtype_lint.fix(tmp_path / "False", tmp_path / "out", "fp16").outcome == "written"
    assert np.array_equal(load(tmp_path / "out")["model.norm.weight"], load(LLAMA)["model.norm.weight"])
    assert (tmp_path / "out" / file).exists()


def test_a_head_of_any_name_in_the_models_file_stops_a_rescale_of_its_input(tmp_path):
    source = overflowing(tmp_path / "in", tied=True, **{"custom_text_proj.weight": noise(16, WIDTH)})
    assert "custom_text_proj" in obstacle(source)


def test_a_draft_model_in_a_subfolder_stops_a_rescale(tmp_path):
    save(overflowing(tmp_path / "in", tied=False) / "eagle", {"fc.weight": noise(WIDTH, 3 * WIDTH)})
    assert "eagle/model.safetensors" in obstacle(tmp_path / "in")


@pytest.mark.parametrize("file", ["lora/adapter_model.safetensors", "a/b/adapter_model.bin", "style.safetensors"])
def test_an_adapter_anywhere_in_the_source_stops_a_rescale(file, tmp_path):
    source = overflowing(tmp_path / "in", tied=False)
    path = save_file(source / file, {f"{LORA}A.weight": noise(8, 256), f"{LORA}B.weight": noise(WIDTH, 8)})
    if "adapter" in file:
        path.with_name("adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 8}))
    assert f"The adapter {file}" in obstacle(source)


@pytest.mark.parametrize("norm", ["mtp.norm", "model.layers.2.shared_head.norm"])
def test_a_draft_layer_keeps_its_logits_through_a_tied_head(norm, tmp_path):
    draft = {f"{norm}.weight": 1 + noise(WIDTH), "model.layers.2.embed_tokens.weight": noise(256, WIDTH)}
    source = overflowing(tmp_path / "in", tied=True, **draft)
    result = dtype_lint.fix(source, tmp_path / "out", "fp16")
    old, new = (
        {name: value.astype(float) for name, value in load(each).items()} for each in (source, tmp_path / "out")
    )
    for table in ("model.embed_tokens.weight", "model.layers.2.embed_tokens.weight"):
        assert not np.array_equal(new[table], old[table])
        assert np.array_equal(new[table] * new[f"{norm}.weight"], old[table] * old[f"{norm}.weight"])
    assert norm in only(result.unverified)


def test_a_draft_layer_with_an_unknown_final_norm_stops_a_rescale_of_a_tied_embedding(tmp_path):
    source = overflowing(tmp_path / "in", tied=True, **{"model.mtp_layers.0.last_norm.weight": np.ones(WIDTH, BF16)})
    assert "mtp_layers" in obstacle(source)


def test_links_that_lead_outside_the_model_are_left_out(tmp_path):
    source = with_large_gain("llama-bf16", tmp_path / "in")
    add(tmp_path, "private.txt", "secrets/key", "in/.env", "in/docs/guide.md", data=b"private")
    links = {"notes.txt": "../private.txt", "more": "../secrets", "env.txt": ".env", "guide.md": "docs/guide.md"}
    for name, target in links.items():
        (source / name).symlink_to(target)
    printed = words(cli("fix", source, "-t", "fp16", "--output-dir", tmp_path / "out"))
    assert "lead outside the model: env.txt, more/key, notes.txt" in printed
    assert {name for name, data in files_in(tmp_path / "out").items() if data == b"private"} == {
        "docs/guide.md",
        "guide.md",
    }


@pytest.mark.parametrize("name", ["preprocessor_config.json", "tokenizer_config.json"])
def test_a_file_for_loaders_that_leads_outside_is_an_error(name, tmp_path):
    add(tmp_path, "credentials.json", data=b'{"token": "private"}')
    (model(tmp_path / "in") / name).symlink_to("../credentials.json")
    with pytest.raises(SourceError, match=f"{name}: the model needs this file, and it is a link"):
        write(tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_another_model_is_not_copied_through_a_link(tmp_path):
    (model(tmp_path / "in") / "backup").symlink_to(model(tmp_path / "private"))
    with pytest.raises(SourceError, match="link to a file outside the model"):
        write(tmp_path / "in", tmp_path / "out")


def test_links_into_a_hub_cache_are_followed(tmp_path):
    """One blob is shared between repos, as huggingface_hub stores Xet files."""
    files, repo = files_in(model(tmp_path / "plain")) | {"README.md": b"A model"}, tmp_path / "hub/models--org--model"
    add(repo, "blobs/0", "snapshots/c0ffee/.keep")
    for number, (name, data) in enumerate(files.items(), 1):
        add(tmp_path, shared := f"hub/blobs/0{number}/{number:064}", data=data)
        if name == "config.json":
            (tmp_path / shared).rename(repo / f"blobs/{number}")
        else:
            (repo / f"blobs/{number}").symlink_to(tmp_path / shared)
        (repo / "snapshots/c0ffee" / name).symlink_to(f"../../blobs/{number}")
    write(repo / "snapshots/c0ffee", tmp_path / "out")
    assert files_in(tmp_path / "out") == files


def test_no_permission_is_widened(tmp_path):
    source = with_large_gain("llama-bf16", tmp_path / "in")
    add(source, "notes.txt", "data/prompts.txt", "public.txt")
    modes = {".": 0o750, "model.safetensors": 0o640, "config.json": 0o600, "notes.txt": 0o600, "data": 0o700}
    for name, mode in (modes | {"public.txt": 0o666}).items():
        (source / name).chmod(mode)
    previous = os.umask(0o022)
    try:
        dtype_lint.fix(source, tmp_path / "out", "fp16")
    finally:
        os.umask(previous)
    expected = modes | {"public.txt": 0o644, "dtype-lint-fix.json": 0o640}
    assert {name: stat.S_IMODE((tmp_path / "out" / name).stat().st_mode) for name in expected} == expected


@pytest.mark.parametrize("size", [100, 1 << 20])
def test_weights_that_may_be_a_part_of_the_model_are_kept_and_named(size, tmp_path):
    source = with_large_gain("llama-bf16", tmp_path / "in")
    parts = ["vocoder.onnx", "codec.gguf", "model_head.pkl", "onnx/vocoder.onnx", "speaker/model.onnx", "voices.pt"]
    add(source, *parts, "onnx/model.onnx", "onnx/config.json", data=bytes(size))
    result = dtype_lint.fix(source, tmp_path / "out", "fp16")
    assert (result.left_out, result.unchecked_files) == (["onnx/model.onnx"], sorted(parts))
    assert files_in(tmp_path / "out").keys() >= {*parts, "onnx/config.json"}


def test_the_card_of_the_source_is_not_kept(tmp_path):
    source = with_large_gain("llama-bf16", tmp_path / "in")
    (source / "README.md").write_text("# A model\n\nMy own words.\n")
    cli("card", source)
    assert "**fail**" in (source / "README.md").read_text()
    printed = words(cli("fix", source, "-t", "fp16", "--output-dir", tmp_path / "out"))
    assert (tmp_path / "out/README.md").read_text().strip() == "# A model\n\nMy own words."
    assert "dtype-lint card" in printed
