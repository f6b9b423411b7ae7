"""Buckets, in moto's S3 server on the loopback interface."""

import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

import dtype_lint
from dtype_lint.storage import bucket, retries
from dtype_lint.util.progress import no_progress
from tests.support.checkpoints import FIXTURES, QUANTIZED, config_of, load, noise, save, save_file, with_value
from tests.support.reports import apart_from_the_source
from tests.support.running import cli

LLAMA = QUANTIZED / "llama-bf16"
BROKEN = FIXTURES / "gemma4-patch-embedder"
INDEX = "model.safetensors.index.json"


@pytest.fixture(scope="module")
def s3():
    import boto3
    from moto.server import ThreadedMotoServer

    with pytest.MonkeyPatch.context() as patch:
        # Nothing may use the machine's own credentials, or look for a metadata service.
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        patch.setattr(fsspec.config, "conf", {})
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "*")
        patch.setenv("BOTO_CONFIG", os.devnull)
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy-SECRET-id")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-SECRET-key")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        client = boto3.client("s3", endpoint_url=endpoint)
        client.create_bucket(Bucket="models")
        yield client
        server.stop()


@pytest.fixture
def upload(s3, tmp_path):
    def put(folder):
        prefix = f"{tmp_path.name}/{folder.name}"
        s3.put_object(Bucket="models", Key=f"{prefix}/")  # the marker that S3's console stores for a folder
        for path in filter(os.path.isfile, folder.rglob("*")):
            s3.put_object(
                Bucket="models", Key=f"{prefix}/{path.relative_to(folder).as_posix()}", Body=path.read_bytes()
            )
        return f"s3://models/{prefix}"

    return put


@pytest.fixture
def sharded(tmp_path):
    return save(tmp_path / "my llama", load(LLAMA), config_of(LLAMA), shards=3)


def assert_same(remote, local):
    reports = [dtype_lint.check(source, "fp16") for source in (remote, local)]
    assert apart_from_the_source(reports[0]) == apart_from_the_source(reports[1])
    return reports[0]


def refusal(*arguments):
    result = cli("check", *arguments, env={"DTYPE_LINT_DEBUG": "1"})
    assert (result.exit_code, "SECRET" in result.output, "crashed" in result.output) == (2, False, False)
    return result.stderr


@pytest.mark.parametrize("path", ["", "/", f"/{INDEX}", "/model-00002-of-00003.safetensors"])
def test_a_sharded_model_gives_the_same_report_as_from_disk(path, upload, sharded, monkeypatch):
    monkeypatch.setattr(bucket, "_REQUEST_BYTES", 30_001)
    report = assert_same(upload(sharded) + path, f"{sharded}{path}")
    assert report.coverage.tensors.read == (7 if "00002" in path else 21)


def test_subfolders_are_read_and_hidden_files_and_similar_names_are_not(upload, tmp_path):
    for name in ("pipe/unet/model", "pipe/vae/model", "pipe/.cache/model", "pipe-old/model"):
        save_file(tmp_path / f"{name}.safetensors", {"m.weight": noise(4, 4)})
    upload(tmp_path / "pipe-old")
    assert len(assert_same(upload(tmp_path / "pipe"), tmp_path / "pipe").files) == 2


def test_odd_names_and_empty_files_that_mark_folders(s3, upload, tmp_path):
    for name in ("a b+c%20", "[1]*", "ünï=x&y", "q?#"):
        save_file(tmp_path / f"pipe/{name}/{name}.safetensors", {"m.weight": with_value(noise(4, 4), (0, 0), 1e6)})
    url = upload(tmp_path / "pipe")
    for marker in ("", "/a b+c%20", "/[1]*/"):
        s3.put_object(Bucket="models", Key=url.removeprefix("s3://models/") + marker)
    assert len(assert_same(url, tmp_path / "pipe").files) == 4
    with ThreadPoolExecutor(1) as executor:
        assert len(bucket.open_bucket(url, (), executor)[0].files) == 4


def test_fix_and_reference_read_a_bucket(upload, tmp_path):
    url = upload(BROKEN)
    outputs = [tmp_path / "from-bucket", tmp_path / "from-disk"]
    for source, output in zip((url, BROKEN), outputs, strict=True):
        assert dtype_lint.fix(source, output, "fp16").outcome == "written"
    remote, local = ({path.name: path.read_bytes() for path in output.iterdir()} for output in outputs)
    records = [json.loads(files.pop("dtype-lint-fix.json")) for files in (remote, local)]
    assert (remote, records[0]) == (local, records[1] | {"source": url})
    assert dtype_lint.check(outputs[0], "bf16", reference=url).reference.source == url


def test_workers_use_their_own_credentials(upload, sharded):
    sent = []

    class Pickling(ThreadPoolExecutor):
        def submit(self, function, /, *arguments):
            sent.append(pickle.dumps((function, arguments)))
            function, arguments = pickle.loads(sent[-1])
            return super().submit(function, *arguments)

    url = upload(sharded)
    with Pickling(2) as executor:
        assert dtype_lint.check(url, "fp16", executor=executor) == dtype_lint.check(url, "fp16")
    assert {b"SECRET" in data for data in sent} == {False}


def test_a_presigned_url_from_boto3(s3, upload):
    key = f"{upload(LLAMA).removeprefix('s3://models/')}/model.safetensors"
    result = cli("check", s3.generate_presigned_url("get_object", {"Bucket": "models", "Key": key}), "-t", "bf16")
    assert (result.exit_code, "SECRET" in result.output, "Signature=" in result.output) == (0, False, False)


@pytest.mark.parametrize(
    "denial",
    [
        PermissionError("SECRET"),
        # As gcsfs and Azure's client raise them.
        OSError("Forbidden: b/models/o\nSECRET"),
        type("HttpError", (Exception,), {"code": 401})("SECRET"),
        type("HttpResponseError", (Exception,), {"status_code": 403})("SECRET"),
    ],
)
def test_credentials_that_may_read_but_not_list(denial, upload, sharded, monkeypatch):
    async def denied(*_, **__):
        raise denial

    url = upload(sharded)
    monkeypatch.setattr("s3fs.S3FileSystem._ls", denied)
    assert assert_same(f"{url}/{INDEX}", sharded / INDEX).coverage.tensors.read == 21
    assert "access was denied" in refusal(url)


def test_a_failed_request_is_retried_and_a_changed_file_is_an_error(upload, sharded, monkeypatch):
    from s3fs import S3FileSystem

    faults, read = [ConnectionError("SECRET")] * 4, S3FileSystem._cat_file

    async def unreliable(*arguments, **options):
        if faults and isinstance(fault := faults.pop(), Exception):
            raise fault
        return await read(*arguments, **options)

    url = upload(sharded)
    monkeypatch.setattr(retries, "pause", lambda _: None)
    monkeypatch.setattr(S3FileSystem, "_cat_file", unreliable)
    assert (assert_same(url, sharded).incomplete, faults) == (None, [])
    faults.append(FileNotFoundError("SECRET"))
    assert "changed or removed" in refusal(url)


@pytest.mark.parametrize("changed", ["model-00001-of-00003.safetensors", "config.json", "training.log"])
def test_a_file_that_is_replaced_by_one_of_its_size_is_an_error_if_it_was_read(changed, s3, upload, sharded):
    (sharded / "training.log").write_text("step 1")
    url = upload(sharded)

    def replace(label, total):
        key = f"{url.removeprefix('s3://models/')}/{changed}"
        s3.put_object(Bucket="models", Key=key, Body=(sharded / changed).read_bytes()[:-1] + b" ")
        return no_progress(label, total)

    errors = dtype_lint.check_all([url], progress=replace).errors
    assert [f"{changed}: the file was changed" in error.message for error in errors] == [True] * (".log" not in changed)


def test_addresses_that_cannot_be_read(s3, hub):
    assert "s3://models/absent: no such file or folder" in refusal("s3://models/absent")
    assert "no such file or folder" in refusal("s3://absent/model.safetensors")
    assert "takes no password" in refusal("s3://SECRET:a/SECRET@models/llama")
    assert "chained URLs" in refusal("simplecache::s3://me:SECRET@models/llama")
    assert "chained URLs" in refusal("zip://a/b::s3://me:SECRET@models/llama.zip")
    assert "the name of a bucket must follow" in refusal("s3://")
    assert "as a plain path" in refusal(LLAMA.as_uri())
    assert hub.requests == []


@pytest.mark.parametrize(("protocol", "extra"), [("s3", "s3"), ("gs", "gcs"), ("az", "azure"), ("abfs", "azure")])
def test_a_missing_driver_is_named_with_its_install_command(protocol, extra):
    assert f'pip install ".[{extra}]"' in refusal(f"{protocol}://models/llama")


def test_only_the_drivers_of_object_stores_are_loaded(monkeypatch):
    monkeypatch.setattr(fsspec, "get_filesystem_class", lambda protocol: pytest.fail(f"{protocol} was loaded"))
    for protocol in ("s4", "ssh", "sftp", "hdfs", "git", "dask", "filecache", "reference", "tar", "asynclocal"):
        assert f"{protocol}:// is not supported" in refusal(f"{protocol}://me:SECRET@models/llama")
