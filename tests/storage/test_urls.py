"""Plain and signed URLs, on a loopback web server."""

import base64
import logging
import pickle
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dtype_lint
from dtype_lint.checkpoint.source import open_checkpoint
from dtype_lint.settings.options import OUTPUT_FORMATS
from dtype_lint.storage import retries
from dtype_lint.util.urls import without_secrets
from tests.support.adapters import save_adapter
from tests.support.checkpoints import FIXTURES, QUANTIZED, config_of, load, noise, save, save_file, with_value
from tests.support.file_server import FileServer
from tests.support.reports import apart_from_the_source
from tests.support.running import cli, only, serious, verdict_but_for_text

LLAMA = QUANTIZED / "llama-bf16"
BROKEN = FIXTURES / "gemma4-patch-embedder"
INDEX = "model.safetensors.index.json"
SIGNATURE = "expires=1&sig=SECRET%2Fa%2Bb%3D"


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "pause", lambda _: None)
    monkeypatch.setenv("HF_TOKEN", "hf_aSecretForThisTest")
    server = FileServer(save(tmp_path / "served", load(LLAMA), config_of(LLAMA), shards=3))
    yield server
    server.close()


@pytest.fixture
def adapter(tmp_path):
    down, config = "model.layers.1.mlp.down_proj", config_of(LLAMA)
    factors = {
        f"{down}.lora_A.weight": noise(4, config["intermediate_size"]),
        f"{down}.lora_B.weight": noise(config["hidden_size"], 4),
    }
    named = f"https://me:SECRET@example.com/model.safetensors?{SIGNATURE}"
    return save_adapter(tmp_path / "lora", factors, r=4, target_modules=[down], base_model_name_or_path=named)


def refusal(*arguments):
    result = cli("check", *arguments, env={"DTYPE_LINT_DEBUG": "1"})
    assert (result.exit_code, "SECRET" in result.output, "crashed" in result.output) == (2, False, False)
    return result.stderr


@pytest.mark.parametrize(
    ("folder", "file"),
    [(None, INDEX), (None, "model-00002-of-00003.safetensors"), (BROKEN, ""), (QUANTIZED / "modelopt-nvfp4", "")],
)
def test_a_url_gives_the_report_of_the_file_on_disk_and_gets_no_hub_token(folder, file, site):
    site.folder, file = folder or site.folder, file or "model.safetensors"
    site.faults.extend([503, "cut", 429])
    remote, local = dtype_lint.check(f"{site.url}/{file}", "fp16"), dtype_lint.check(site.folder / file, "fp16")
    assert apart_from_the_source(remote) == apart_from_the_source(local)
    assert (site.authorizations, len(site.faults) < 3) == ({None}, True)


def test_a_signature_for_the_folder_is_used_and_never_shown(site, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    site.folder, site.allows = BROKEN, lambda file, query: query == SIGNATURE
    url = f"{site.url}/model.safetensors?{SIGNATURE}".replace("://", "://me:SECRET@")
    common = ("--target", "fp16", "--reference", url)
    results = [cli("check", url, *common, "--output-format", format) for format in OUTPUT_FORMATS]
    assert {result.exit_code for result in results} == {1}
    assert f"dtype-lint fix {site.url}/model.safetensors --target fp16 --output-dir llama-fp16" in results[2].stdout
    done = [
        cli("check", url, *common, "--write-baseline", tmp_path / "baseline.json"),
        cli("check", url, *common, "--baseline", tmp_path / "baseline.json"),
        cli("card", url, "--reference", url),
        cli("fix", url, "--target", "fp16", "--output-dir", tmp_path / "fixed"),
    ]
    assert [result.exit_code for result in done] == [0] * 4
    assert (tmp_path / "fixed/config.json").is_file()
    with ThreadPoolExecutor(1) as executor, pytest.raises(TypeError, match="cannot pickle"):
        pickle.dumps(open_checkpoint(url, None, executor))
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    shown = [result.output for result in (*results, *done, cli("card", url, "--check"))]
    assert b"SECRET" not in b"".join(written) + "".join([*shown, caplog.text]).encode()
    assert site.authorizations == {f"Basic {base64.b64encode(b'me:SECRET').decode()}"}


def test_a_signed_base_is_merged_and_never_shown(site, adapter, tmp_path):
    site.allows = lambda file, query: query == SIGNATURE
    url, config = f"{site.url}/{INDEX}?{SIGNATURE}", tmp_path / "named.toml"
    remote, local = (dtype_lint.check(adapter, "fp16", base=base) for base in (url, site.folder))
    assert (remote.verdict, remote.layers, remote.base) == (local.verdict, local.layers, f"{site.url}/{INDEX}")
    config.write_text(f'base = "{url}"\nreference = "{url}"')
    results = [cli("check", adapter, "--config", config, "--output-format", format) for format in OUTPUT_FORMATS]
    results += [cli("card", adapter, "--base", url), cli("card", adapter, "--base", url, "--check")]
    assert {(result.exit_code, "SECRET" in result.output) for result in results} == {(0, False)}
    assert "SECRET" not in (adapter / "README.md").read_text()
    with ThreadPoolExecutor(1) as executor, pytest.raises(dtype_lint.SourceError, match="workers would need"):
        dtype_lint.check(adapter, "fp16", base=url, executor=executor)


def test_the_base_in_an_adapters_config_is_shown_without_its_secrets(adapter):
    remarks = " ".join(dtype_lint.check(adapter, "fp16").remarks)
    assert (remarks.endswith("--base https://example.com/model.safetensors"), "SECRET" in remarks) == (True, False)


def test_a_base_or_a_reference_whose_config_is_refused_is_remarked_on(site, adapter):
    site.folder, site.allows = LLAMA, lambda file, query: file == "model.safetensors"
    url = f"{site.url}/model.safetensors"
    for report in (dtype_lint.check(adapter, "fp16", base=url), dtype_lint.check(LLAMA, "fp16", reference=url)):
        assert (f"refused config.json beside {url}" in " ".join(report.remarks), serious(report)) == (True, [])


def test_other_refused_files_are_remarked_on(site):
    site.allows = lambda file, query: file != "hf_quant_config.json"
    assert "absent: hf_quant_config.json." in " ".join(dtype_lint.check(f"{site.url}/{INDEX}", "bf16").remarks)


@pytest.mark.parametrize("flag", ["--reference", "--base"])
def test_a_url_in_a_readme_is_not_opened(flag, site, adapter, tmp_path):
    source = adapter if flag == "--base" else shutil.copytree(LLAMA, tmp_path / "model")
    assert cli("card", source, flag, f"{site.url}/{INDEX}").exit_code == 0
    site.authorizations.clear()
    result = cli("card", source, "--check")
    assert (result.exit_code, f"give it yourself with {flag}" in result.stderr, site.authorizations) == (2, True, set())


@pytest.mark.parametrize("key", ["sources", "reference", "base"])
def test_a_url_in_a_config_that_was_only_found_is_not_opened(key, site, tmp_path, monkeypatch):
    monkeypatch.chdir(site.folder)
    (site.folder / "dtype-lint.toml").write_text(f'{key} = "{site.url}/{INDEX}?{SIGNATURE}"')
    assert "If you trust it, add --config" in refusal()
    fixing = cli("fix", ".", "--target", "bf16", "--output-dir", tmp_path / "fixed")
    assert (fixing.exit_code, site.authorizations) == (0 if key == "sources" else 2, set())


def test_a_url_where_none_belongs_is_quoted_without_its_secrets(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url = f"{site.url}/a.safetensors?{SIGNATURE}".replace("://", "://me:SECRET@")
    flags = ("--baseline", "--rules", "--config", "--prompts", "--output-file", "--jobs", "--target", "--gpu")
    commands = [(url,), ("card", LLAMA, url), ("fix", BROKEN, "-t", "fp16", "--output-dir", url)]
    for command in (*commands, *(("check", LLAMA, flag, url) for flag in flags)):
        result = cli(*command, env={"DTYPE_LINT_DEBUG": "1"})
        assert (result.exit_code, "SECRET" in result.output) == (2, False), result.output
    assert [path.name for path in tmp_path.iterdir()] == ["served"]


def test_options_that_only_look_like_urls_stay_whole_in_the_fix_command():
    given = ["--activation-amax", "layers.?.mlp=100", "--prompt", "Task: write to ann@example.com"]
    text = cli("check", BROKEN, "--target", "fp16", *given, "--output-format", "json").stdout
    assert all(shlex.quote(word) in text for word in given)


def test_a_password_follows_a_redirect_only_to_the_same_server(site):
    other = FileServer(LLAMA)
    site.folder, url = LLAMA, f"{site.url}/redirect".replace("://", "://me:SECRET@")
    for server in (site, other):
        site.redirects_to = f"{server.url}/model.safetensors"
        assert not dtype_lint.check(url, "bf16").fails("warning")
    other.close()
    assert (None in site.authorizations, other.authorizations) == (False, {None})


def test_a_download_link_that_redirects_to_a_signed_one(site, caplog):
    caplog.set_level(logging.DEBUG)
    site.folder = LLAMA
    report = dtype_lint.check(f"{site.url}/redirect", "bf16")
    assert (report.fails(), report.files, "SECRET" in caplog.text) == (False, ["redirect.safetensors"], False)


def test_a_signature_for_one_file(site):
    site.allows = lambda file, query: query == f"sig=SECRET-{file}"
    assert "A presigned URL covers only one file" in refusal(f"{site.url}/{INDEX}?sig=SECRET-{INDEX}")
    assert "may have expired" in refusal(f"{site.url}/{INDEX}?sig=SECRET")
    assert "may need a signature" in refusal(f"{site.url}/{INDEX}")
    shard = "model-00001-of-00003.safetensors"
    assert verdict_but_for_text(dtype_lint.check(f"{site.url}/{shard}?sig=SECRET-{shard}", "bf16")) == "unproven"
    site.folder, url = LLAMA, f"{site.url}/model.safetensors?sig=SECRET-model.safetensors"
    assert "checked without a config" in " ".join(dtype_lint.check(url, "bf16").remarks)
    site.allows = lambda file, query: bool(query) == file.endswith(".safetensors")
    report = dtype_lint.check(url, "fp16")
    assert (report.fails(), "without a config" in " ".join(report.remarks)) == (False, False)


def test_a_missing_shard_is_a_finding(site):
    (site.folder / "model-00002-of-00003.safetensors").unlink()
    remote, local = (dtype_lint.check(f"{place}/{INDEX}", "bf16") for place in (site.url, site.folder))
    assert (remote.verdict, apart_from_the_source(remote)) == ("fail", apart_from_the_source(local))


@pytest.mark.parametrize("is_page", [True, False])
def test_a_server_that_answers_every_name(is_page, site, tmp_path):
    file = save_file(tmp_path / "one/a b.safetensors", {"m.weight": with_value(noise(4, 4), (1, 1), np.nan)})
    page, weights = (200, b"<html>", {"Content-Type": "text/html"}), (200, file.read_bytes(), {})
    site.folder, site.missing = file.parent, lambda: page if is_page else weights
    assert only(dtype_lint.check(f"{site.url}/a%20b.safetensors", "bf16").findings).module == "m"


@pytest.mark.parametrize("content_type", ["text/html", "text/plain"])
def test_pages_are_told_from_files_when_both_have_one_content_type(content_type, site):
    site.content_type = content_type
    site.missing = lambda: (200, b"\n<!DOCTYPE html>" + b" " * 999, {"Content-Type": content_type})
    remote, local = (dtype_lint.check(f"{place}/{INDEX}", "fp16") for place in (site.url, site.folder))
    assert apart_from_the_source(remote) == apart_from_the_source(local)


@pytest.mark.parametrize("shard", ["\\ud800.safetensors", "a" * 70_000], ids=["surrogate", "long"])
def test_a_shard_whose_name_fits_in_no_url(shard, site):
    (site.folder / INDEX).write_text(f'{{"weight_map": {{"w": "{shard}"}}}}')
    assert "cannot be part of a URL" in refusal(f"{site.url}/{INDEX}")


def test_urls_that_differ_only_in_the_query_are_not_taken_for_one_file(site):
    with ThreadPoolExecutor(1) as executor:
        stores = [open_checkpoint(f"{site.url}/{INDEX}?v={number}", None, executor).store for number in (1, 1, 2)]
    first, same, other = (store.identity(INDEX) for store in stores)
    assert (first == same, first == other) == (True, False)


def test_workers_read_a_plain_url_and_are_never_given_a_signed_one(site):
    url = f"{site.url}/{INDEX}"
    with ThreadPoolExecutor(2) as executor:
        assert dtype_lint.check(url, "fp16", executor=executor) == dtype_lint.check(url, "fp16")
        with pytest.raises(dtype_lint.SourceError, match=r"index\.json: workers would need this URL's signature"):
            dtype_lint.check(f"{url}?{SIGNATURE}", "fp16", executor=executor)


def test_urls_that_cannot_be_read(site):
    (site.folder / "empty.safetensors").touch()
    shutil.copy(LLAMA / "model.safetensors", site.folder / "whole.safetensors")
    assert "cannot be listed" in refusal(f"{site.url}/?{SIGNATURE}")
    assert "has no such file" in refusal(f"{site.url}/absent.safetensors?{SIGNATURE}")
    assert "the file is empty" in refusal(f"{site.url}/empty.safetensors")
    assert "not a valid URL" in refusal(site.url.replace("://", "://me:a/SECRET@"))
    assert "the reference cannot be read" in refusal(LLAMA, "--reference", f"{site.url}/absent?{SIGNATURE}")
    site.has_ranges = False
    assert "ignores Range" in refusal(f"{site.url}/whole.safetensors?{SIGNATURE}")
    site.missing = lambda: (500, b"", {})
    assert "HTTP 500; gave up after 3 attempts" in refusal(f"{site.url}/absent.safetensors?{SIGNATURE}")


def test_an_azure_container_is_not_taken_for_a_user_name():
    assert without_secrets("abfs://models@account/llama?sig=SECRET") == "abfs://models@account/llama"
    assert without_secrets("abfs://me:SECRET@account/llama") == "abfs://account/llama"
