"""A real S3 server on loopback: SeaweedFS, which the tests stop and start again."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

KEY, SECRET, BUCKET = "test-key", "test-secret", "tests"
_PORTS = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class S3Server:
    def __init__(self, program, folder):
        self._folder, self._process, ports = folder, None, _free_ports(len(_PORTS))
        self._ports = ports
        self.endpoint = f"http://127.0.0.1:{ports[0]}"
        user = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "users.json").write_text(json.dumps({"identities": [user]}))
        self._command = [
            *(program, f"-logdir={folder}", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=50"),
            *("-s3", f"-s3.config={folder / 'users.json'}", "-s3.port.iceberg=0"),
            *(f"-{name}={port}" for name, port in zip(_PORTS, ports, strict=True)),
        ]
        self.environment = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(folder / "none"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "none"),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def client(self):
        import s3fs

        return s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=self.endpoint, use_listings_cache=False)

    def start(self):
        """Returns at once. The server answers some seconds later."""
        with (self._folder / "server.log").open("ab") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, cwd=self._folder)

    def wait(self):
        for _ in range(120):
            try:
                socket.create_connection(("127.0.0.1", int(self.endpoint.rpartition(":")[2]))).close()
                if not self.client().exists(BUCKET):
                    self.client().mkdir(BUCKET)
                return self.client().pipe_file(f"{BUCKET}/ready", b"yes")
            except OSError:
                if self._process.poll() is not None:
                    break
                time.sleep(0.5)
        raise RuntimeError((self._folder / "server.log").read_text()[-3000:])

    def stop(self):
        self._process.kill()
        self._process.wait()
        for port in self._ports:
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):  # it always puts them there
                path.unlink(missing_ok=True)
