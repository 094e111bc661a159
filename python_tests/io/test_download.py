"""Downloads, from a loopback server that stands in for PhysioNet."""

import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import wfdb
from typer.testing import CliRunner

from physio_ext.cli import app
from physio_ext.io import download_records

MIMIC, VITALDB = "mimic4wdb/0.1.0", "vitaldb/1.0.0"
# Laid out like MIMIC-IV: a layout header that is not named _layout, a gap, numerics as CSV.
RECORD = {
    "waves/8/8.hea": b"8/4 1 125 30\n8_0000 0\n8_0001 10\n~ 10\n8_0002 10\n",
    "waves/8/8_0000.hea": b"8_0000 1 125 0\n~ 0 200/mV 16 0 0 0 0 II\n",
    "waves/8/8_0001.hea": b"8_0001 1 125 10\n8_0001.dat 16 200/mV 16 0 0 0 0 II\n",
    "waves/8/8_0002.hea": b"8_0002 1 125 10\n8_0002.dat 16 200/mV 16 0 0 0 0 II\n",
    "waves/8/8_0001.dat": bytes(range(20)),
    "waves/8/8_0002.dat": bytes(range(20, 40)),
    "waves/8/8n.csv.gz": b"numerics",
}
CASES = {"clinical_data.csv": b"caseid\n1\n"} | {
    f"vital_files/000{case}.vital": b"case %d" % case for case in (1, 2, 3, 4)
}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    state = SimpleNamespace(root=tmp_path / "server", asked=set(), cut=None)
    for database, files in {MIMIC: RECORD, VITALDB: CASES}.items():
        for name, data in files.items():
            path = state.root / database / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)

    class Handler(SimpleHTTPRequestHandler):
        def copyfile(self, source, target):
            target.write(source.read(3 if Path(self.path).name == state.cut else -1))

        def log_message(self, *_):
            state.asked.add(Path(self.path).name)

    def loopback_only(host, *arguments, resolve=socket.getaddrinfo, **options):
        assert host == "127.0.0.1"
        return resolve(host, *arguments, **options)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=state.root)) as http:
        url = f"http://127.0.0.1:{http.server_port}/"
        monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(wfdb.io.download.config, "db_index_url", url)
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        yield state
        http.shutdown()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_a_record_arrives_whole_and_only_once(server, out):
    (path,) = download_records("mimic4wdb", "waves/8/8", out)
    assert contents(out / MIMIC) == RECORD
    assert wfdb.read_header(path).n_frames == 30
    server.asked.clear()
    assert download_records("mimic4wdb", ["waves/8/8.hea"], out) == [path]
    assert not server.asked


def test_a_record_needs_no_numerics(server, out):
    (server.root / MIMIC / "waves/8/8n.csv.gz").unlink()
    download_records("mimic4wdb", "waves/8/8", out)
    assert set(contents(out / MIMIC)) == set(RECORD) - {"waves/8/8n.csv.gz"}


def test_only_missing_files_are_fetched_and_none_is_overwritten(server, out):
    download_records("mimic4wdb", "waves/8/8", out)
    (out / MIMIC / "waves/8/8_0001.dat").write_bytes(b"mine")
    (out / MIMIC / "waves/8/8_0002.dat").unlink()
    server.asked.clear()
    download_records("mimic4wdb", "waves/8/8", out)
    assert server.asked == {"8_0002.dat"}
    assert contents(out / MIMIC) == RECORD | {"waves/8/8_0001.dat": b"mine"}


@pytest.mark.parametrize("cut", ["8.hea", "8_0002.dat", "8n.csv.gz"])
def test_a_dropped_connection_leaves_nothing_and_can_be_repeated(server, out, cut):
    server.cut = cut
    with pytest.raises(OSError, match="could not download waves/8/8"):
        download_records("mimic4wdb", "waves/8/8", out)
    assert not list((out / MIMIC).iterdir())
    server.cut = None
    download_records("mimic4wdb", "waves/8/8", out)
    assert contents(out / MIMIC) == RECORD


def test_the_header_appears_last(out, monkeypatch):
    moved, rename = [], Path.rename
    monkeypatch.setattr(Path, "rename", lambda old, new: moved.append(rename(old, new).name))
    download_records("mimic4wdb", "waves/8/8", out)
    assert (len(moved), moved[-1]) == (len(RECORD), "8.hea")


def test_the_command_fetches_cases_with_their_table_and_carries_on_after_a_failure(server, out):
    command = ["download", "vitaldb", "1-2", "2", "4", "--out", str(out)]
    server.cut = "0002.vital"
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 1
    assert "Error: could not download vital_files/0002.vital" in result.output
    assert set(contents(out / VITALDB)) == {"clinical_data.csv", "vital_files/0001.vital"}
    server.cut = None
    result = CliRunner().invoke(app, command)
    verbs = [line.partition(":")[0] for line in result.output.splitlines()]
    assert verbs == ["Already there", "Already there", "Downloaded", "Downloaded"]
    assert contents(out / VITALDB) == {n: data for n, data in CASES.items() if "3" not in n}


def test_an_unknown_record_is_named(out):
    with pytest.raises(FileNotFoundError, match=r"could not download waves/9/9\.hea"):
        download_records("mimic4wdb", "waves/9/9", out)


@pytest.mark.parametrize(
    ("database", "records", "message"),
    [
        ("vitaldb", [1, 0], "from 1 to 6388"),
        ("vitaldb", ["5-2"], "range such as 1-50"),
        ("vitaldb", [], "at least one record"),
        ("mitdb", ["100"], "a name and a version"),
        ("mimic4wdb/waves", ["8"], "a name and a version"),
        ("mimic4wdb", ["../8"], "its path in the database"),
        ("mimic4wdb", ["waves/8/"], "its path in the database"),
    ],
)
def test_bad_names_are_refused_before_anything_happens(server, out, database, records, message):
    with pytest.raises(ValueError, match=message):
        download_records(database, records, out)
    assert not server.asked
    assert not out.exists()


@pytest.mark.parametrize(
    ("database", "folder", "record", "count"),
    [
        (MIMIC, "mimic4-waveforms", "82284982/82284982", 9),
        ("mimic3wdb/1.0", "mimic3-waveforms", "s25047/s25047-2704-05-04-10-44", 38),
    ],
)
def test_real_records_arrive_whole(server, out, real_data, database, folder, record, count):
    (server.root / database).mkdir(parents=True, exist_ok=True)
    subject = Path(record).parent
    (server.root / database / subject).symlink_to((real_data / folder / subject).resolve())
    download_records(database, record, out)
    arrived = contents(out / database / subject)
    assert len(arrived) == count
    assert arrived.items() <= contents(real_data / folder / subject).items()
