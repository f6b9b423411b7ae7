"""A source that changes while it is read is an error. tests/storage/test_buckets.py has the same for a bucket."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

import dtype_lint
from dtype_lint.card.build import update_card
from dtype_lint.repair.plan.planners import with_repairs
from tests.support.adapters import save_adapter
from tests.support.checkpoints import FIXTURES, QUANTIZED, noise
from tests.support.file_server import FileServer
from tests.support.hub_server import COMMIT, REPO

LLAMA = QUANTIZED / "llama-bf16"
WEIGHTS = "model.safetensors"
CHANGED = "the file was changed or removed while it was being read"


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(LLAMA, tmp_path / "model")


@pytest.fixture(params=["disk", "ETag", "Last-Modified"])
def address_of(request):
    """Gives the address of a folder's model: its path, or its URL on a server that sends one of those headers."""
    with closing(FileServer(None)) as site:

        def address(folder):
            site.folder, site.validator = folder, request.param
            return str(folder) if request.param == "disk" else f"{site.url}/{WEIGHTS}"

        yield address


def other_contents(file):
    data = bytearray(file.read_bytes())
    data[-2] ^= 1
    return data


def overwrite(file):
    with file.open("r+b") as opened:
        opened.write(other_contents(file))


def overwrite_and_keep_the_time(file):
    before = file.stat()
    overwrite(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def rename_over(file):
    file.with_name("new").write_bytes(other_contents(file))
    file.with_name("new").replace(file)


def changing(file, step="Reading", change=overwrite, *, after=False):
    """Options under which the file changes when a step of the work begins, or when it has ended."""
    pending = [file]

    @contextmanager
    def progress(label, total):
        is_due = label.startswith(step) and pending
        if is_due and not after:
            change(pending.pop())
        yield lambda _: None
        if is_due and after:
            change(pending.pop())

    return {"progress": progress}


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("change", [overwrite, overwrite_and_keep_the_time, rename_over, os.remove])
def test_every_way_of_changing_a_file_on_disk(change, after, model):
    with pytest.raises(dtype_lint.IncompleteCheckError, match=f"{WEIGHTS}: "):
        dtype_lint.check(model, **changing(model / WEIGHTS, change=change, after=after))


@pytest.mark.parametrize(("file", "after"), [(WEIGHTS, False), (WEIGHTS, True), ("config.json", True)])
@pytest.mark.parametrize("role", ["source", "reference", "base", "source on workers"])
def test_every_model_of_a_check(role, file, after, model, address_of, tmp_path):
    source, options = address_of(model), changing(model / file, after=after)
    if role == "base":
        down = "model.layers.1.mlp.down_proj"
        factors = {f"{down}.lora_A.weight": noise(4, 256), f"{down}.lora_B.weight": noise(128, 4)}
        source, options["base"] = save_adapter(tmp_path / "lora", factors, r=4, target_modules=[down]), source
    elif role == "reference":
        source, options["reference"] = LLAMA, source
    with ThreadPoolExecutor(2) as executor, pytest.raises(dtype_lint.IncompleteCheckError, match=f"{file}: {CHANGED}"):
        dtype_lint.check(source, run=False, executor=executor if "workers" in role else None, **options)


@pytest.mark.parametrize("after", [False, True])
def test_no_card_is_written(after, model, address_of):
    with pytest.raises(dtype_lint.SourceError, match=CHANGED):
        update_card(address_of(model), changing(model / WEIGHTS, "Hashing", after=after), with_repairs)
    assert not (model / "README.md").exists()


@pytest.mark.parametrize(("step", "after"), [("Hashing", False), ("Writing", False), ("Writing", True)])
def test_no_repaired_copy_is_kept(step, after, address_of, tmp_path):
    model = shutil.copytree(FIXTURES / "gemma4-patch-embedder", tmp_path / "model")
    with pytest.raises(dtype_lint.SourceError, match=CHANGED):
        dtype_lint.fix(address_of(model), tmp_path / "copy", "fp16", **changing(model / WEIGHTS, step, after=after))
    assert list(tmp_path.iterdir()) == [model]


def test_a_file_in_the_hub_cache(hub, tmp_path):
    cached = shutil.copytree(hub.folder, tmp_path / "home/hub/models--org--model/snapshots" / COMMIT)
    with pytest.raises(dtype_lint.IncompleteCheckError, match=CHANGED):
        dtype_lint.check(REPO, **changing(cached / WEIGHTS, after=True))


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("training.log", overwrite),
        (WEIGHTS, lambda file: file.chmod(0o400)),
        (WEIGHTS, lambda file: file.with_name("backup").hardlink_to(file)),
    ],
)
def test_a_change_to_nothing_that_was_read_is_no_error(file, change, model):
    (model / "training.log").write_text("step 1")
    assert dtype_lint.check(model, **changing(model / file, change=change)) == dtype_lint.check(model)
