import http.client
import json
import socket
from urllib.parse import urlsplit

from conftest import MLP, OOM, run


def get(address, path, host=None):
    """`path` is sent as it is, after the secret unless it starts with a slash."""
    url = urlsplit(address)
    connection = http.client.HTTPConnection(url.netloc, timeout=30)
    connection.request("GET", path if path.startswith("/") else url.path + path, headers={"Host": host or url.netloc})
    response = connection.getresponse()
    return response.status, response.read()


def test_the_named_files_are_served_on_loopback(view):
    with OOM.open("rb") as piped:
        address = view(MLP, "-", stdin=piped)
    assert urlsplit(address).hostname == "127.0.0.1"
    assert json.loads(get(address, "files")[1]) == [[str(MLP)], ["-"]]
    assert [get(address, f"files/{number}")[1] for number in (0, 1, 1)] == [p.read_bytes() for p in (MLP, OOM, OOM)]


def test_nothing_else_is_served(view, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    address = view(MLP)
    paths = ["files/1", "files/-1", "private.txt", "../private.txt", "files/../private.txt", "%2e%2e/private.txt"]
    assert {get(address, path)[0] for path in paths} == {404}


def test_only_another_recording_can_take_a_served_files_place(view, tmp_path):
    served = tmp_path / "run"
    served.write_bytes(MLP.read_bytes())
    address = view(served)
    served.unlink()
    assert get(address, "files/0") == (200, MLP.read_bytes())

    (tmp_path / "private.txt").write_text("private")
    served.symlink_to("private.txt")
    assert get(address, "files/0") == (409, b"the file has been replaced by one that is no recording\n")
    served.unlink()
    served.write_bytes(OOM.read_bytes())
    assert get(address, "files/0") == (200, OOM.read_bytes())


def test_each_server_needs_its_own_secret(view):
    address, other = view(MLP), view(MLP)
    assert get(address, "files/0")[0] == 200
    assert {get(address, path)[0] for path in ["/", "/files/0", urlsplit(other).path + "files/0"]} == {404}


def test_a_foreign_host_header_is_refused(view):
    address = view(MLP)
    assert get(address, "files/0", host="localhost:9000")[0] == 200
    assert {get(address, "files/0", host=host)[0] for host in ["site.example", "localhost.site.example:80"]} == {403}


def test_slow_and_many_clients_keep_nobody_waiting_and_are_dropped(view):
    address = view(MLP)
    url = urlsplit(address)
    slow = [socket.create_connection((url.hostname, url.port), timeout=60) for _ in range(200)]
    for client in slow:
        client.sendall(b"GET / HTTP/1.1\r\nHost: loc")
    assert get(address, "files/0") == (200, MLP.read_bytes())
    for client in slow:
        with client:
            assert client.recv(100) == b""


def test_an_overlong_request_is_refused_and_the_server_goes_on(view):
    address = view(MLP)
    assert get(address, "x" * 100_000)[0] == 414
    assert get(address, "files/0")[0] == 200


def test_a_busy_port_is_explained(view):
    assert b"--port" in run("view", "--no-open", "--port", urlsplit(view()).port, status=2).stderr
