"""The Hub, as a loopback server with a bad network."""

import json
import os
import pickle
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import dtype_lint
from dtype_lint.storage.hub import HubStore
from dtype_lint.storage.hub_address import parse_repo
from tests.support.checkpoints import QUANTIZED, config_of, load, noise, nvfp4_moe, save, save_in_odd_shards
from tests.support.hub_server import COMMIT, REPO, TOKEN
from tests.support.reports import apart_from_the_source
from tests.support.running import COMMAND, cli, process


def assert_same_as_local(hub, source=REPO, target="fp16"):
    remote, local = dtype_lint.check(source, target), dtype_lint.check(hub.folder, target)
    assert remote.source == source.partition("?")[0]
    assert apart_from_the_source(remote) == apart_from_the_source(msgspec.structs.replace(local, revision=COMMIT))


def cache(hub, tmp_path):
    repo = tmp_path / "home/hub/models--org--model"
    shutil.copytree(hub.folder, repo / "snapshots" / COMMIT)
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text(COMMIT)
    return repo / "snapshots" / COMMIT


@pytest.mark.parametrize("name", ["llama-bf16", "modelopt-nvfp4-moe", "ct-w4a16-asym", "gptq", "awq", "bnb-nf4-double"])
def test_a_repo_is_read_once_at_one_commit_and_never_saved(name, hub, tmp_path):
    hub.folder = QUANTIZED / name
    assert_same_as_local(hub)
    assert hub.sent <= 1.2 * hub.size()
    assert all(COMMIT in path for role, path, _ in hub.requests[1:] if role == "hub")
    assert not list(tmp_path.rglob("*.safetensors"))


def test_prompts_that_take_several_passes_are_still_one_download(hub, tmp_path):
    hub.folder = shutil.copytree(QUANTIZED / "llama-bf16", tmp_path / "with-tokenizer")
    tokenizer = Tokenizer(models.WordLevel({"a": 3, "?": 4}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(hub.folder / "tokenizer.json"))
    prompts = ["a " * 50 + "?" * number for number in range(30)]
    assert len(dtype_lint.check(REPO, "fp16", prompt=prompts).run.inputs) >= len(prompts)
    assert hub.sent <= 1.2 * hub.size()


def test_tensors_far_out_of_order_are_read_on_streams_of_their_own(hub, monkeypatch, small_tiles):
    monkeypatch.setattr("dtype_lint.storage.range_reader._MAX_HELD_BYTES", 100)
    hub.folder = QUANTIZED / "gptq"
    assert_same_as_local(hub)


@pytest.mark.parametrize("sorted_by_dtype", [False, True])
def test_requests_do_not_grow_with_tensors(sorted_by_dtype, hub, tmp_path):
    counts = []
    for experts in (4, 300):
        tensors, config = nvfp4_moe(layers=3, experts=experts)
        hub.folder, hub.requests, hub.sent = save(tmp_path / str(experts), tensors, config), [], 0
        if sorted_by_dtype:
            save_file({name: np.asarray(value) for name, value in tensors.items()}, hub.folder / "model.safetensors")
        assert_same_as_local(hub)
        assert hub.sent <= 1.2 * hub.size()
        counts.append(len(hub.requests))
    assert counts[0] == counts[1] < 20


@pytest.mark.parametrize("name", ["llama-bf16", "modelopt-nvfp4-moe", "ct-fp8-block", "gptq"])
def test_the_run_reads_ahead_in_pieces_and_costs_no_more_quota(name, hub, monkeypatch):
    monkeypatch.setattr("dtype_lint.scan.batches._PIECE_BYTES", 20_000)
    hub.folder, quota = QUANTIZED / name, []
    for run in (False, True):
        hub.requests, hub.sent = [], 0
        report = dtype_lint.check(REPO, "fp16", run=run)
        quota.append(sum(role == "hub" for role, _, _ in hub.requests))
    assert report.run == dtype_lint.check(hub.folder, "fp16").run
    assert (bool(report.run.inputs), hub.sent <= 1.2 * hub.size(), quota[0]) == (True, True, quota[1])


@pytest.mark.parametrize("is_renamed", [False, True])
def test_only_the_first_read_of_a_file_costs_hub_quota(is_renamed, hub, tmp_path):
    hub.folder = save(tmp_path / "repo", load(QUANTIZED / "llama-bf16"), config_of(QUANTIZED / "llama-bf16"), shards=4)
    hub.is_renamed = is_renamed
    assert_same_as_local(hub)
    assert (sum(path.startswith(f"/{REPO}/resolve/") for _, path, _ in hub.requests), hub.refused_links) == (4 + 2, 0)


def test_threads_share_the_link_that_replaces_an_expired_one(hub):
    store = HubStore(REPO, "main")
    store.read_bytes("model.safetensors", 0, 8)
    hub.link_version, hub.requests = 1, []
    with ThreadPoolExecutor(8) as executor:
        read = executor.map(lambda begin: store.read_bytes("model.safetensors", begin, begin + 1), range(8))
        assert b"".join(read) == (hub.folder / "model.safetensors").read_bytes()[:8]
    assert sum(role == "hub" for role, _, _ in hub.requests) == 1


@pytest.mark.parametrize("stage", ["api_refusal", "file_refusal"])
@pytest.mark.parametrize(
    ("status", "headers", "cause"),
    [
        (401, {"X-Error-Message": "Invalid credentials in Authorization header"}, "does not accept your token"),
        (403, {"X-Error-Message": "Access to this resource is disabled."}, "has disabled this repo"),
        (402, {"X-Error-Code": "EgressLimitReached"}, "download allowance"),
        (403, {"X-Error-Code": "GatedRepo"}, "is gated"),
        (403, {"X-Error-Message": "This token lacks a permission"}, "(HTTP 403: This token lacks a permission)"),
    ],
)
def test_a_refusal_is_named_by_its_cause(stage, status, headers, cause, hub):
    setattr(hub, stage, (status, headers))
    result = cli("check", REPO)
    assert (result.exit_code, cause in result.stderr, "not found" in result.stderr) == (2, True, False)


def test_include_fetches_only_what_it_names(hub, tmp_path):
    hub.folder = save(tmp_path / "repo", load(hub.folder) | {"model.language_model.weight": noise(1000, 1000)})
    report = dtype_lint.check(REPO, "fp16", include="vision_embedder")
    assert (report.verdict, report.coverage.partial, hub.sent < 0.1 * hub.size()) == ("fail", True, True)


@pytest.mark.parametrize(
    "faults", [[429, 429], [500, 503, 502], ["cut"] * 3, ["stall"], ["expire"], ["cut", "expire", 429]], ids=str
)
def test_the_result_is_the_same_through_faults(faults, hub):
    hub.faults.extend(faults)
    hub.api_faults.extend([429, 503])
    assert_same_as_local(hub)
    assert not hub.faults


def test_a_stalled_request_for_metadata_is_retried(hub):
    hub.api_faults.append("stall")
    assert_same_as_local(hub)


def test_a_mirror_that_gives_sizes_only_in_a_slow_paged_tree(hub):
    direct = HubStore(REPO, "main")
    hub.is_mirror, hub.tree_stalls = True, 1
    mirrored = HubStore(REPO, "main")
    assert (mirrored.files, hub.tree_stalls) == (direct.files, 0)
    assert mirrored.known_sha256("model.safetensors") == direct.known_sha256("model.safetensors") is not None


@pytest.mark.parametrize("reply", [b"<html>", b"[]", b"{}", b'{"id": "a", "sha": 1}'])
def test_a_server_that_is_not_a_hub(reply, hub):
    hub.api_faults.append(reply)
    with pytest.raises(dtype_lint.SourceError, match=r"org/model: .*(not that of the Hub's API|no commit)"):
        dtype_lint.check(REPO)


def test_a_store_cannot_be_pickled_with_its_token_or_a_signed_link(hub):
    store = HubStore(REPO, "main")
    assert store.read_json("config.json") == config_of(hub.folder)
    assert {token for role, _, token in hub.requests if role == "hub"} == {f"Bearer {TOKEN}"}
    with pytest.raises(TypeError, match="cannot pickle"):
        pickle.dumps(store)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (500, "HTTP 500"),
        (429, "rate limited"),
        ("long wait", "a wait of 86400 s"),
        ("expire", "link expired"),
        ("ignore range", "ignores Range"),
        ("wrong range", "Content-Range"),
    ],
)
def test_a_fault_that_lasts_gives_an_incomplete_report(fault, cause, hub):
    hub.always = fault
    result = cli("check", REPO)
    assert (result.exit_code, "INCOMPLETE" in result.stdout) == (2, True)
    assert "org/model/model.safetensors: " in result.stderr
    assert cause in result.stderr


def test_the_token_does_not_follow_a_mirrors_link_to_another_server(hub):
    hub.is_mirror, hub.next_page_at = True, hub.files_url
    assert dtype_lint.check(REPO, "bf16", run=False).files == ["model.safetensors"]
    assert {token for role, _, token in hub.requests if role == "files"} == {None}


def test_the_token_goes_only_to_the_hub_and_into_no_output(hub):
    hub.always = "expire"
    result = process("check", REPO, env=hub.env | {"DTYPE_LINT_DEBUG": "1"}, text=True)
    assert {(role, token) for role, _, token in hub.requests} == {("hub", f"Bearer {TOKEN}"), ("files", None)}
    assert (result.returncode, TOKEN in result.stdout + result.stderr) == (2, False)


@pytest.mark.parametrize(
    "source",
    [
        "https://huggingface.co/org/model",
        "https://hf.co/org/model/tree/refs%2Fpr%2F1",
        "hf://org/model",
        "hf://org/model@refs/pr/1/model.safetensors",
        "https://huggingface.co/org/model/blob/main/model.safetensors?download=true",
    ],
)
def test_urls(source, hub):
    assert_same_as_local(hub, source)


@pytest.mark.parametrize(
    ("address", "parts"),
    [
        ("hf://gpt2@v1", ("gpt2", "v1", "")),
        ("hf://org/model/vae/", ("org/model", None, "vae")),
        ("hf://org/model/tree/v1/vae", ("org/model", "v1", "vae")),
        ("hf://models/org/model@v1/vae/a b.safetensors", ("org/model", "v1", "vae/a b.safetensors")),
        ("hf://org/model@refs%2Fpr%2F12", ("org/model", "refs/pr/12", "")),
        ("https://huggingface.co/org/model/blob/v1/a@b.safetensors", ("org/model", "v1", "a@b.safetensors")),
    ],
)
def test_the_parts_of_an_address(address, parts):
    assert parse_repo(address) == parts


@pytest.mark.parametrize(
    "source",
    [
        "http://{place}/9/model.safetensors?X-Amz-Signature=SECRET",
        "http://SECRET@{place}/9/model.safetensors#SECRET",
        "memory://SECRET:a/SECRET@bucket/model",
        "https://[SECRET@broken/model?SECRET",
        "files.invalid/model.safetensors?sig=SECRET",
        "hf://me:SECRET@org/absent",
        "https://me:SECRET@huggingface.co/org/model/resolve/main/absent.safetensors?token=SECRET",
        "https://me:SECRET@huggingface.co/org/model?token=SECRET",
    ],
)
def test_the_secrets_in_a_url_reach_no_output(source, hub, tmp_path):
    hub.folder = QUANTIZED / "llama-bf16"
    source = source.format(place=hub.files_url.removeprefix("http://"))
    baseline = tmp_path / "baseline.json"
    results = [
        cli("check", source, REPO, "--output-format", "json"),
        cli("check", source, "--write-baseline", baseline),
        cli("card", source, "--check"),
    ]
    assert len([entry for key in ("reports", "errors") for entry in json.loads(results[0].stdout)[key]]) == 2
    outputs = [result.stdout + result.stderr for result in results] + [
        path.read_text() for path in tmp_path.glob("*.json")
    ]
    assert ("SECRET" in "".join(outputs), "crashed" in "".join(outputs)) == (False, False)


def test_a_shard_named_alone_is_a_fragment_if_an_index_says_so(hub, tmp_path):
    hub.folder = save_in_odd_shards(tmp_path / "repo", QUANTIZED / "modelopt-nvfp4", "input_scale")
    report = dtype_lint.check("https://huggingface.co/org/model/blob/main/layers-0.safetensors", "bf16")
    assert (report.count("error"), [entry.name for entry in report.coverage.skipped]) == (0, ["layers-0.safetensors"])


def test_repos_that_cannot_be_read(hub, tmp_path):
    def message(*arguments):
        result = cli("check", *arguments)
        assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)
        return result.stderr

    assert "org/absent: no such folder, and the repo was not found" in message("org/absent")
    assert "revision 'v9' not found" in message(REPO, "--revision", "v9")
    assert "not a valid Hub repo id" in message("org/a--b")
    hub.gated = True
    assert "gated" in message(REPO)
    hub.folder = tmp_path
    (tmp_path / "model.gguf").write_bytes(b"GGUF")
    assert "no safetensors weights; model.gguf is GGUF" in message(REPO)


def test_cached_files_are_read_from_the_cache(hub, tmp_path):
    cache(hub, tmp_path)
    assert_same_as_local(hub)
    assert all(path.startswith("/api/") for _, path, _ in hub.requests)


def test_offline_mode_makes_no_request(hub, tmp_path):
    offline = hub.env | {"HF_HUB_OFFLINE": "1"}
    assert "not in the Hub cache" in process("check", REPO, env=offline, text=True).stderr
    cache(hub, tmp_path)
    [report] = json.loads(process("check", REPO, "-t", "fp16", "--output-format", "json", env=offline).stdout)[
        "reports"
    ]
    assert (report["verdict"], report["revision"], hub.requests) == ("fail", COMMIT, [])


def test_offline_mode_says_when_the_weights_are_not_cached(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    (cache(hub, tmp_path) / "model.safetensors").unlink()
    with pytest.raises(dtype_lint.SourceError, match="no safetensors weights in the Hub cache"):
        dtype_lint.check(REPO)


def test_ctrl_c_stops_a_stalled_download_and_leaves_no_file(hub, tmp_path):
    hub.always = "silence"
    command = [*COMMAND, "check", REPO, "-o", str(tmp_path / "out" / "report.txt")]
    env = os.environ | hub.env | {"HF_HUB_DOWNLOAD_TIMEOUT": "300"}
    # A test runner in the background may ignore SIGINT, and its children would too.
    with subprocess.Popen(
        command, env=env, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as running:
        assert hub.stalled.wait(60)
        running.send_signal(signal.SIGINT)
        assert (running.wait(20), running.stderr.read()) == (130, b"")
    assert not (tmp_path / "out").exists()


def test_a_hub_card_is_printed_and_matches_the_local_one(hub, tmp_path):
    hub.folder = shutil.copytree(hub.folder, tmp_path / "repo")
    printed = cli("card", REPO).stdout
    assert cli("card", REPO, "--check").exit_code == 1
    assert printed == cli("card", hub.folder).stdout
    assert cli("card", REPO, "--check").exit_code == 0


@pytest.mark.parametrize(("export", "original"), [("gptq", "llama-bf16"), ("modelopt-nvfp4-moe", "qwen3moe-bf16")])
def test_either_side_of_a_comparison_can_be_a_repo(export, original, hub):
    export, original = QUANTIZED / export, QUANTIZED / original
    local = dtype_lint.check(export, reference=original, run=False).reference.weights
    hub.folder = original
    remote = dtype_lint.check(export, reference=REPO, run=False).reference
    assert (remote.weights, remote.revision) == (local, COMMIT)
    assert hub.sent <= 1.2 * hub.size()
    hub.folder, hub.sent = export, 0
    assert dtype_lint.check(REPO, reference=original, run=False).reference.weights == local
    assert hub.sent <= 1.2 * hub.size()
