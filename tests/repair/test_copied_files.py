"""Which files reach the output folder, from disk and from a loopback Hub. The checkpoints are synthetic."""

import json
import os
import stat
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants

from dtype_lint.errors import SourceError
from dtype_lint.repair.write.draft import Draft
from dtype_lint.results.repairs import AddTensor, Multiply, SetJson
from dtype_lint.util.progress import no_progress
from tests.support.checkpoints import noise, save, save_file
from tests.support.drafts import INDEX, files_in, opened, tensors_in, write
from tests.support.hub_server import COMMIT, REPO


def model(folder, shards=1, config=None):
    return save(folder, {"a": noise(300, 300), "b": noise(7, seed=1)}, config or {"eps": 1}, shards)


def add(folder, *names, data=b"{}"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return list(names)


def assert_copied_without(source, output, left_out):
    before = files_in(source)
    assert list(write(source, output).contents.left_out) == sorted(left_out)
    assert files_in(output) == {name: data for name, data in before.items() if name not in left_out}
    assert files_in(source) == before


def test_everything_carries_over_but_other_copies_of_the_weights(tmp_path):
    source = model(tmp_path / "source", shards=2)
    add(source, "README.md", "tokenizer.model", "modeling_x.py", "images/a b.png", "original/params.json")
    add(source, "training_args.bin", "colbert_linear.pt", "adapter_model.bin", "speaker/pytorch_model.bin")
    add(source, "empty.txt", data=b"")
    copies = add(source, "pytorch_model-00001-of-00002.bin", "pytorch_model.bin.index.json", "pytorch_model.fp16.bin")
    copies += add(source, "tf_model.h5", "tf_model.h5.index.json", "flax_model.msgpack", "rust_model.ot")
    copies += add(source, "model.onnx", "model.onnx_data", "onnx/config.json", "openvino_model.xml")
    copies += add(
        source, "openvino_model.bin", "coreml/float32_model.mlpackage/Manifest.json", "original/consolidated.00.pth"
    )
    copies += add(source, "checkpoint-500/optimizer.pt", "model.safetensors.index.fp16.json")
    copies += add(source, "x-Q4_K_M.gguf", "fp32/pytorch_model.bin", data=bytes(100_000))
    for name in ("model.fp16.safetensors", "consolidated.safetensors"):
        copies.append(save_file(source / name, {"a": noise(2)}).name)
    assert_copied_without(source, tmp_path / "out", copies)


def test_the_modules_of_sentence_transformers_keep_their_only_weights(tmp_path):
    source = model(tmp_path / "source")
    modules = [{"path": path} for path in ("", "1_Pooling", "2_Dense", "3_Dense")]
    add(source, "modules.json", data=json.dumps(modules).encode())
    add(source, "1_Pooling/config.json", "2_Dense/config.json")
    add(source, "2_Dense/pytorch_model.bin", data=bytes(100_000))
    save(source / "3_Dense", {"linear.weight": noise(2, 2)}, {})
    copies = add(source, "pytorch_model.bin", "3_Dense/pytorch_model.bin")
    assert_copied_without(source, tmp_path / "out", copies)
    write(source / "model.safetensors", tmp_path / "from-file")
    assert {"1_Pooling/config.json", "2_Dense/pytorch_model.bin"} < set(files_in(tmp_path / "from-file"))
    assert files_in(tmp_path / "from-file") == files_in(tmp_path / "out")


def test_a_pipeline_keeps_a_component_that_is_only_a_pickle(tmp_path):
    source = model(tmp_path / "source/unet").parent
    parts = {"unet": ["diffusers", "UNet"], "safety_checker": ["diffusers", "Checker"]}
    add(source, "model_index.json", data=json.dumps(parts).encode())
    add(source, "safety_checker/pytorch_model.bin", data=bytes(100_000))
    copies = add(source, "unet/diffusion_pytorch_model.bin", "v1.ckpt", data=bytes(100_000))
    copies.append(save_file(source / "v1.safetensors", {"a": noise(300, 300)}).name)
    assert_copied_without(source, tmp_path / "out", copies)


def test_a_training_run_with_weights_only_in_a_checkpoint_folder(tmp_path):
    source = model(tmp_path / "source/checkpoint-500").parent
    add(source, "checkpoint-500/tokenizer.json")
    assert_copied_without(source, tmp_path / "out", add(source, "checkpoint-500/pytorch_model.bin"))


def test_one_file_among_other_things(tmp_path):
    file = save_file(tmp_path / "downloads/vae.safetensors", {"a": noise(2)})
    save_file(tmp_path / "downloads/other.safetensors", {"b": noise(2)})
    add(file.parent, "README.md", "taxes.pdf", "tokenizer.json")
    assert write(file, file.parent / "fixed", Multiply("a", 2)).contents.left_out == {}
    assert set(files_in(file.parent / "fixed")) == {"vae.safetensors"}


def test_an_index_takes_its_shards_config_tokenizer_and_code(tmp_path):
    source = model(tmp_path / "source", shards=2, config={"auto_map": {"AutoModel": "modeling_x.X"}})
    add(source, "tokenizer.json", "tokenizer_config.json", "generation_config.json", "modeling_x.py", "LICENSE")
    expected = files_in(source)
    add(source, "taxes.pdf", "photos/a.png")
    save_file(source / "other.safetensors", {"b": noise(2)})
    write(source / INDEX, tmp_path / "out")
    assert files_in(tmp_path / "out") == expected


def test_links_become_ordinary_files(tmp_path):
    blobs, source = model(tmp_path / "blobs"), tmp_path / "source"
    add(source, "tokenizer/vocab.txt")
    for blob in blobs.iterdir():
        blob.chmod(0o444)
        (source / blob.name).symlink_to(blob)
    (source / "tokenizer_2").symlink_to("tokenizer")
    (source / "tokenizer/loop").symlink_to(".")
    (source / "README.md").symlink_to("nowhere")
    previous = os.umask(0o022)
    try:
        assert write(source, tmp_path / "out").contents.left_out == {"README.md": "broken-link"}
    finally:
        os.umask(previous)
    assert files_in(tmp_path / "out") == files_in(blobs) | {f"tokenizer{end}/vocab.txt": b"{}" for end in ("", "_2")}
    for path in (tmp_path / "out", *(tmp_path / "out").rglob("*")):
        status = path.lstat()
        assert stat.filemode(status.st_mode) == ("drwxr-xr-x" if path.is_dir() else "-rw-r--r--")
        assert path.is_dir() or status.st_nlink == 1


def test_the_hub_sends_each_byte_once_in_few_requests(hub, tmp_path):
    tensors = {f"t{number}": noise(101, 101, seed=number) for number in range(300)}
    hub.folder = save(tmp_path / "repo", tensors, {"eps": 1}, shards=2)
    add(hub.folder, "README.md")
    size = hub.size()
    add(hub.folder, "pytorch_model.bin", data=bytes(1 << 20))
    edits = Multiply("t1", 0.5), Multiply("t7", 0.5, offset=1), AddTensor("s", "F32", [], [1], "t2")
    checkpoint = opened(REPO)
    hub.requests.clear()
    hub.sent = 0
    with Draft(tmp_path / "remote", REPO) as draft:
        draft.write(checkpoint, edits, no_progress)
        draft.keep()
    assert hub.sent < 1.02 * size
    assert len(hub.requests) <= 15
    assert draft.contents.left_out == {"pytorch_model.bin": "copy"}
    write(hub.folder, tmp_path / "local", *edits)
    assert files_in(tmp_path / "remote") == files_in(tmp_path / "local")
    assert not Path(constants.HF_HUB_CACHE).exists()


def test_a_download_that_breaks_resumes_or_leaves_nothing(hub, tmp_path):
    hub.folder = model(tmp_path / "repo")
    hub.faults.extend(["cut", 503, "expire"])
    write(REPO, tmp_path / "out")
    assert files_in(tmp_path / "out") == files_in(hub.folder)
    hub.always = 503
    with pytest.raises(SourceError, match=r"model\.safetensors"):
        write(REPO, tmp_path / "new/out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "repo"]


@pytest.mark.parametrize("path", ["vae", "vae/", f"vae/{INDEX}"])
def test_a_subfolder_of_a_repo_becomes_the_output(hub, tmp_path, path):
    hub.folder = model(tmp_path / "repo/vae", shards=2).parent
    model(hub.folder / "vae_2")
    add(hub.folder, "README.md")
    write(f"hf://{REPO}/{path}", tmp_path / "out", Multiply("b", 2), SetJson("vae/config.json", ["eps"], 2))
    assert set(files_in(tmp_path / "out")) == set(files_in(hub.folder / "vae"))
    assert json.loads((tmp_path / "out/config.json").read_text()) == {"eps": 2}
    assert np.array_equal(tensors_in(tmp_path / "out")["b"], 2 * tensors_in(hub.folder / "vae")["b"])


def test_the_cache_is_the_source_in_offline_mode(hub, tmp_path, monkeypatch):
    cached = Path(constants.HF_HUB_CACHE) / "models--org--model"
    blobs = model(cached / "blobs")
    add(cached, "refs/main", data=COMMIT.encode())
    (cached / "snapshots" / COMMIT).mkdir(parents=True)
    for blob in blobs.iterdir():
        (cached / "snapshots" / COMMIT / blob.name).symlink_to(f"../../blobs/{blob.name}")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    write(REPO, tmp_path / "out")
    assert files_in(tmp_path / "out") == files_in(blobs)
    assert hub.requests == []


def test_a_listed_name_cannot_leave_the_folder(hub, tmp_path):
    hub.folder = model(tmp_path / "repo")
    names = ["config.json", "model.safetensors", "../escaped", "a/../../escaped", str(tmp_path / "escaped")]
    sizes = {name: len(data) for name, data in files_in(hub.folder).items()}
    siblings = [{"rfilename": name, "size": sizes.get(name, 0)} for name in names]
    hub.api_faults.append(json.dumps({"id": REPO, "sha": COMMIT, "siblings": siblings}).encode())
    write(REPO, tmp_path / "out")
    assert files_in(tmp_path / "out") == files_in(hub.folder)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "repo"]


def test_an_edited_index_cannot_reach_outside_the_subfolder(hub, tmp_path):
    hub.folder = model(tmp_path / "repo")
    model(hub.folder / "vae", shards=2)
    change = SetJson(f"vae/{INDEX}", ["weight_map", "a"], "../model.safetensors")
    with pytest.raises(SourceError, match="leads outside"):
        write(f"hf://{REPO}/vae", tmp_path / "out", change)
    assert [path.name for path in tmp_path.iterdir()] == ["repo"]
