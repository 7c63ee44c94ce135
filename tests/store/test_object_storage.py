"""Every command on a store behind a real S3-protocol server on loopback, and on Azure."""

import base64
import shutil
import socket
import subprocess
import time
import types
from contextlib import suppress
from pathlib import Path

import boto3
import pytest
import yaml
from moto.server import ThreadedMotoServer
from pyarrow import fs

import explorer
from explorer.store import Store, remote
from explorer.text.uris import scrubbed, without_credentials
from tests.support.cluster import free_port
from tests.support.commands import finish, run, scratch_of, start
from tests.support.planted import plant
from tests.support.sweeps import sweep_locally

KEY, SECRET = "AKIADUMMYKEY", "dummy-secret-9f3c"
SPACE = {
    "name": "far",
    "task": "adding",
    "memory": [4, 8],
    "lr": [1e-2, 1e-1],
    "architecture": {"name": "gru", "hidden": 8},
    "optimizer": "adam",
    "seeds": 1,
    "training": {"steps": 20},
}


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
        server.start()
        endpoint = "{}:{}".format(*server.get_host_and_port())
        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
        client = boto3.client("s3", "us-east-1", endpoint_url=f"http://{endpoint}", **keys)
        client.create_bucket(Bucket="bucket")
        options = f"region=us-east-1&scheme=http&endpoint_override={endpoint}"
        yield client, lambda path: f"s3://{KEY}:{SECRET}@{path}?{options}"
        server.stop()


@pytest.mark.slow
@pytest.mark.parametrize("executor", ["local", "ray"])
def test_every_command_works_and_no_credential_is_shown_or_kept(server, tmp_path, executor):
    client, uri = server[0], server[1](f"bucket/{executor}/far")
    (tmp_path / "space.yaml").write_text(yaml.safe_dump(SPACE))
    process = start(tmp_path, "sweep", "space.yaml", "--store", uri, "--executor", executor)
    logs, scratch = {}, scratch_of(process) if executor == "ray" else None
    while scratch and process.poll() is None:
        with suppress(OSError):
            files = scratch.glob("ray/session_latest/logs/*.*")
            logs |= {file: file.read_bytes() for file in files}
        time.sleep(0.3)
    swept = finish(process)
    assert swept.returncode == 0, swept.stderr
    assert f"Store:  s3://bucket/{executor}/far?region" in swept.stdout
    assert logs or executor == "local"

    before = explorer.query(uri, "SELECT * FROM history ORDER BY trial_id, step")
    assert before.height == 4 * 3
    assert explorer.dry_run(SPACE, store=uri).missing == 0
    sweep_locally(SPACE | {"seeds": 2}, uri)
    assert explorer.compact(uri)["files_after"].to_list() == [1, 1, 0, 0]
    assert explorer.status(uri)["planned", "missing"].rows() == [(4, 0), (8, 0)]
    after = explorer.query(uri, "SELECT * FROM history ORDER BY trial_id, step")
    assert after.join(before, on="trial_id", how="semi", maintain_order="left").equals(before)

    keys = [item["Key"] for item in client.list_objects_v2(Bucket="bucket")["Contents"]]
    kept = [client.get_object(Bucket="bucket", Key=key)["Body"].read() for key in keys]
    page = explorer.report(uri, tmp_path / "again.html").read_bytes()
    shown = (swept.stdout + swept.stderr).encode(), (tmp_path / "reports/far.html").read_bytes()
    for data in (*kept, page, *shown, *logs.values()):
        assert SECRET.encode() not in data and KEY.encode() not in data


@pytest.mark.slow
def test_errors_name_the_place_and_not_the_credentials(server, tmp_path):
    client, uri = server
    plant(uri("bucket/broken"), lambda trial: 0.1)
    client.put_object(Bucket="bucket", Key="broken/trials/notes.txt", Body=b"notes")
    for arguments, cause in (
        (("status", uri("bucket/broken")), "s3://bucket/broken/trials/notes.txt is damaged"),
        (("status", uri("bucket/nothing")), "There is no store at s3://bucket/nothing"),
        (("sweep", "quickstart", "--store", uri("no-bucket/x")), "Cannot write to the store"),
        (("status", f"nonsense://{KEY}:{SECRET}/a@host/x"), "Cannot open the store"),
        (("report", uri("bucket/broken"), "-o", uri("bucket/x.html")), "only a store can be"),
    ):
        result = run(tmp_path, *arguments)
        assert result.returncode == 2 and cause in result.stderr, result.stderr
        assert SECRET not in result.stderr and KEY not in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_google_storage_with_no_credentials_is_refused_and_not_retried_for_long(tmp_path):
    """`run` gives up after eight minutes. The server of credentials is a closed port here."""
    closed = f"127.0.0.1:{free_port()}"
    settings = {"HOME": str(tmp_path), "GCE_METADATA_ROOT": closed}
    result = run(tmp_path, "status", f"gs://bucket/a?endpoint_override={closed}", **settings)
    assert result.returncode == 2 and "gcloud auth" in result.stderr, result.stderr
    assert "OAuth2" in result.stderr


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("s3://key:pass/w@rd@bucket/a?region=x", "s3://bucket/a?region=x"),
        ("abfs://box@account/a?sv=1&sig=password", "abfs://box@account/a"),
        ("gs://bucket/a", "gs://bucket/a"),
    ],
)
def test_credentials_are_cut_from_any_uri(uri, shown):
    assert without_credentials(uri) == shown
    assert scrubbed(f"Cannot parse {uri}", uri) == f"Cannot parse {shown}"


def test_a_file_uri_is_the_folder(tmp_path):
    plant((tmp_path / "a b").as_uri(), lambda trial: 0.1)
    assert explorer.query(tmp_path / "a b", "SELECT loss FROM trials").item() == 0.1


class FlatAzure:
    """A folder with the two limits of Azure's flat namespace, as pyarrow presents it."""

    type_name = "abfs"

    def __init__(self, root):
        self._local = fs.SubTreeFileSystem(str(root), fs.LocalFileSystem())

    def __getattr__(self, name):
        return getattr(self._local, name)

    def move(self, source, target):
        raise NotImplementedError("FileSystem::Move() is not implemented for Azure Storage")

    def open_output_stream(self, path, **options):
        assert "/." in path, "readers would see this file empty until it is closed"
        return self._local.open_output_stream(path, **options)


def azurite(folder, request, monkeypatch):
    if not (program := shutil.which("azurite-blob")):
        pytest.skip("needs Azure's emulator: npm install --global azurite")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    key = base64.b64encode(SECRET.encode()).decode()
    monkeypatch.setenv("AZURITE_ACCOUNTS", f"account:{key}")
    flags = "--blobHost=127.0.0.1", f"--blobPort={port}", "--skipApiVersionCheck", "--silent"
    process = subprocess.Popen(
        [program, *flags, "--disableTelemetry"], cwd=folder, stdout=subprocess.PIPE, text=True
    )
    request.addfinalizer(lambda: (process.kill(), process.communicate()))
    assert any("successfully" in line for line in process.stdout)
    places = {f"{api}_storage_authority": f"127.0.0.1:{port}" for api in ("blob", "dfs")}
    schemes = {f"{api}_storage_scheme": "http" for api in ("blob", "dfs")}
    return fs.AzureFileSystem("account", account_key=key, **places, **schemes)


@pytest.mark.parametrize("kind", ["stand-in", pytest.param("azurite", marks=pytest.mark.slow)])
def test_a_store_on_azure_needs_no_move(kind, tmp_path, request, monkeypatch):
    system = azurite(tmp_path, request, monkeypatch) if kind == "azurite" else FlatAzure(tmp_path)
    system.create_dir("box")
    opener = types.SimpleNamespace(from_uri=lambda uri: (system, "box/far"))
    monkeypatch.setattr(
        remote, "fs", types.SimpleNamespace(FileSystem=opener, FileSelector=fs.FileSelector)
    )
    uri = "abfs://box@account/far"
    for memory in (1, 2, 2):  # the last one replaces a manifest
        plant(uri, lambda trial: 0.1, memory=memory)
    folder = Store(uri).folder
    assert [len(folder.sizes(part)) for part in ("sweeps", "trials")] == [2, 3]

    left = f".explorer-{'0' * 32}.tmp"
    system.open_output_stream(f"box/far/trials/{left}").close()
    system.copy_file(f"box/far/trials/{left}", "box/far/trials/being-copied.parquet")
    assert explorer.compact(uri)["files_after"].to_list() == [1, 0, 0, 0]
    assert explorer.query(uri, "SELECT loss FROM trials").rows() == [(0.1,), (0.1,)]
    assert left in folder.sizes("trials")
    monkeypatch.setattr("explorer.store.folder.STALE_SECONDS", -60)
    explorer.compact(uri)
    assert left not in folder.sizes("trials")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["format_1", "format_2_targets"])
def test_a_released_store_opens_resumes_and_is_migrated_on_s3(server, tmp_path, name):
    (client, uri_of), released = server, Path(__file__).parents[1] / "stores" / name
    for file in released.glob("*/*"):
        client.upload_file(str(file), "bucket", f"{name}/{file.relative_to(released)}")
    uri, sql = uri_of(f"bucket/{name}"), "SELECT * FROM trials ORDER BY trial_id, curve_id"
    assert explorer.query(uri, sql).equals(expected := explorer.query(released, sql))
    spaces = [manifest.source for manifest in Store(uri).manifests if manifest.kind == "sweep"]
    assert [sweep_locally(space, uri) for space in spaces] == [[]] * len(spaces)
    assert "vegaEmbed" in explorer.report(uri, tmp_path / "page.html").read_text("utf-8")
    assert len(sweep_locally(SPACE, uri)) == 4
    assert not any(Store(uri).outdated(part) for part in ("trials", "history", "probes", "sweeps"))
    kept = explorer.query(uri, sql, where="task <> 'adding'")
    assert kept["trial_id", "curve_id", "loss"].equals(expected["trial_id", "curve_id", "loss"])
