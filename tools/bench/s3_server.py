"""A real S3 server on loopback, and a relay that counts the bytes to and from it."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

LOOPBACK = "127.0.0.1"
BUCKET = "checkpoints"
KEY_ID, SECRET = "TESTKEYID0123456789", "test/secret+0123456789abcdefghijklmnop"
INSTALLER = Path(__file__).resolve().parents[1] / "support/seaweedfs"
START_SECONDS = 90
SERVICES = ("master", "volume", "filer", "s3")
REQUEST_LINE = re.compile(rb"[A-Z]+ /\S* HTTP/1\.1\r\n")


class NoServerError(Exception):
    pass


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


def environment_for(endpoint: str, home: Path) -> dict[str, str]:
    """This process's, with nothing left that could lead to another server or account."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("AWS_") and not name.lower().endswith("_proxy")
    }
    keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
    kept["AWS_EC2_METADATA_DISABLED"] = "true"
    return kept | keys | {"AWS_ENDPOINT_URL": endpoint, "HOME": str(home)}


class S3Server:
    """SeaweedFS with one bucket, for the length of a `with` block. Its TLS port has a certificate
    that nothing trusts."""

    def __init__(self, folder: Path) -> None:
        found = subprocess.run([INSTALLER], capture_output=True, text=True, check=False)
        if found.returncode:
            raise NoServerError(found.stderr.strip())
        self._weed = found.stdout.strip()
        self._folder = folder
        names = [
            *(f"{one}.port{kind}" for one in SERVICES for kind in ("", ".grpc")),
            "s3.port.https",
        ]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.port = self._ports["s3.port"]
        self.tls_url = f"https://{LOOPBACK}:{self._ports['s3.port.https']}"
        self.certificate = folder / "certificate.pem"

    def __enter__(self) -> "S3Server":
        self._folder.mkdir(parents=True, exist_ok=True)
        keys = [{"accessKey": KEY_ID, "secretKey": SECRET}]
        identities = [
            {"name": "tests", "credentials": keys, "actions": ["Admin"]},
            {"name": "anonymous", "actions": ["Read", "List"]},
        ]
        (self._folder / "s3.json").write_text(json.dumps({"identities": identities}))
        make_certificate = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj "
            f"/CN=tests -addext subjectAltName=IP:{LOOPBACK} -keyout key.pem -out certificate.pem"
        )
        subprocess.run(make_certificate.split(), cwd=self._folder, capture_output=True, check=True)
        self._master = self._spawn(
            "master -telemetry=false -mdir=. -peers=none -volumeSizeLimitMB=1024 "
            f"-port={self._ports['master.port']} -port.grpc={self._ports['master.port.grpc']}"
        )
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._master.kill()
        self._master.wait()
        for service in SERVICES:  # no option moves these
            port = self._ports[f"{service}.port.grpc"]
            Path(f"/tmp/seaweedfs-{service}-grpc-{port}.sock").unlink(missing_ok=True)

    def start(self) -> None:
        master = f"{LOOPBACK}:{self._ports['master.port']}.{self._ports['master.port.grpc']}"
        self._process = self._spawn(
            f"server -master=false -master.peers={master} -master.telemetry=false -dir=. -s3 "
            "-s3.config=s3.json -s3.port.iceberg=0 -s3.key.file=key.pem "
            "-s3.cert.file=certificate.pem -filer.localSocket=filer.sock -s3.localSocket=s3.sock "
            "-volume.max=100 -volume.minFreeSpace=0 "
            + " ".join(f"-{name}={port}" for name, port in self._ports.items())
        )
        deadline = time.monotonic() + START_SECONDS
        while not self._is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                ending = (self._folder / "log").read_text(errors="replace")[-2000:]
                raise RuntimeError(f"SeaweedFS did not start:\n{ending}")
            time.sleep(0.05)

    def kill(self) -> None:
        """Ends the process that serves S3 and holds all data. The master only places volumes, and
        lives on because it holds up writes for its first 15 seconds."""
        self._process.kill()
        self._process.wait()

    def objects(self, folder: str) -> dict[str, int]:
        """Sizes by key, as the server's own file API has them."""
        status, body = self._ask("filer", "GET", f"/buckets/{BUCKET}/{quote(folder)}/?limit=99999")
        entries = [] if status == http.client.NOT_FOUND else json.loads(body)["Entries"] or []
        return {f"{folder}/{Path(one['FullPath']).name}": one["FileSize"] for one in entries}

    def add_locked_bucket(self, name: str) -> None:
        """Object Lock turns versioning on too."""
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY_ID}:{SECRET}"]
        locked = ["-H", "x-amz-bucket-object-lock-enabled: true"]
        url = f"http://{LOOPBACK}:{self.port}/{name}"
        subprocess.run(
            ["curl", "-fsS", "--noproxy", "*", "-XPUT", *signed, *locked, url], check=True
        )

    def add(self, key: str, data: bytes = b"") -> None:
        self._ask("filer", "PUT", f"/buckets/{BUCKET}/{quote(key)}", data)

    def remove(self, key: str) -> None:
        self._ask("filer", "DELETE", f"/buckets/{BUCKET}/{quote(key)}")

    def _spawn(self, arguments: str) -> subprocess.Popen[bytes]:
        dying_with_us = ["setpriv", "--pdeathsig", "KILL"]
        on_loopback = [f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}"]
        with (self._folder / "log").open("ab") as log:
            return subprocess.Popen(
                [*dying_with_us, self._weed, *arguments.split(), *on_loopback],
                cwd=self._folder,
                env={"HOME": str(self._folder), "PATH": os.environ["PATH"]},
                stdout=log,
                stderr=log,
            )

    def _is_ready(self) -> bool:
        try:
            self._ask("s3", "GET", "/status")
            self._ask("filer", "POST", f"/buckets/{BUCKET}/")
            self._ask("filer", "PUT", f"/buckets/{BUCKET}/ready", bytes(4096))
            return self._ask("s3", "GET", f"/{BUCKET}/ready") == (http.client.OK, bytes(4096))
        except (OSError, http.client.HTTPException):
            return False

    def _ask(self, service: str, method: str, path: str, body: bytes = b"") -> tuple[int, bytes]:
        port = self._ports[f"{service}.port"]
        with contextlib.closing(http.client.HTTPConnection(LOOPBACK, port, timeout=30)) as client:
            client.request(method, path, body, {"Accept": "application/json"})
            response = client.getresponse()
            return response.status, response.read()


class Relay:
    """Passes TCP connections on to a loopback port. Its counts include HTTP's own bytes."""

    def __init__(self, port: int) -> None:
        self.sent = self.fetched = self.requests = 0
        self.is_down = False  # then it hangs up on everything
        self.before_sending: Callable[[bytes], None] | None = None  # may wait
        self._port = port
        self._lock = threading.Lock()
        self._listener = socket.create_server((LOOPBACK, 0), backlog=128)
        self.url = f"http://{LOOPBACK}:{self._listener.getsockname()[1]}"

    def __enter__(self) -> "Relay":
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        address = (LOOPBACK, self._port)
        with client, contextlib.suppress(OSError), socket.create_connection(address) as server:
            back = threading.Thread(target=self._pump, args=(server, client, False), daemon=True)
            back.start()
            self._pump(client, server, True)
            back.join()

    def _pump(self, source: socket.socket, target: socket.socket, is_sending: bool) -> None:
        with contextlib.suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (piece := source.recv(1 << 18)) and not self.is_down:
                if is_sending and (hook := self.before_sending):
                    hook(piece)
                with self._lock:
                    self.requests += bool(is_sending and REQUEST_LINE.match(piece))
                    self.sent += len(piece) if is_sending else 0
                    self.fetched += 0 if is_sending else len(piece)
                target.sendall(piece)
        for end in (source, target):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
