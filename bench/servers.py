"""Starts the processes that the cluster benchmarks measure, and ends them."""

import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from train import HERE, PEER_MALLOC

POLL = 0.02

Process = subprocess.Popen[bytes]


def wait_until(reached: Callable[[], bool]) -> float:
    deadline = time.perf_counter() + 180
    while not reached():
        if time.perf_counter() > deadline:
            sys.exit("the job has stopped")
        time.sleep(POLL)
    return time.perf_counter()


def peak_mib(process: Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


class Servers:
    """All that it starts is killed when the stack closes."""

    def __init__(self, fieldmark: list[str], folder: Path, stack: ExitStack) -> None:
        self.fieldmark, self.folder, self.stack = fieldmark, folder, stack

    def start(self, command: list[str], log: str = "servers.log") -> Process:
        file = self.stack.enter_context((self.folder / log).open("ab"))
        server = subprocess.Popen(command, stdout=file, stderr=file)
        self.stack.enter_context(server)
        self.stack.callback(server.kill)
        return server

    def start_worker(self, log: str = "servers.log") -> Process:
        words = ["worker", "--device=cpu", "--threads=1"]
        return self.start([*self.fieldmark, *words], log)

    def start_coordinator(self) -> Process:
        key = f"--authority-key={self.folder}/key.pem"
        return self.start([*self.fieldmark, "coordinator", "--listen=127.0.0.1:0", key])

    def start_minio(self) -> None:
        """Serves s3://bucket to all processes that are started after it."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = free.getsockname()
        key, secret = "bench", secrets.token_hex()
        off = ["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"]
        os.environ.update(dict.fromkeys(off, "off"), AWS_ALLOW_HTTP="true")
        os.environ.update(MINIO_ROOT_USER=key, MINIO_ROOT_PASSWORD=secret)
        os.environ.update(AWS_ACCESS_KEY_ID=key, AWS_SECRET_ACCESS_KEY=secret)
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{address[1]}"
        (self.folder / "minio/bucket").mkdir(parents=True)
        listen = f"--address=127.0.0.1:{address[1]}"
        self.start(["minio", "server", listen, f"{self.folder}/minio"])

        def listens() -> bool:
            with socket.socket() as client:
                return client.connect_ex(address) == 0

        wait_until(listens)


@contextmanager
def torchrun(
    processes: int, folder: Path, words: list[str]
) -> Iterator[Callable[[], int]]:
    """Runs ddp.py on `words`, and gives a way to ask for its step."""
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    launch += [f"--nproc-per-node={processes}", "--max-restarts=100"]
    launch += ["--local-addr=127.0.0.1", "--monitor-interval=0.1", str(HERE / "ddp.py")]
    variables = os.environ | PEER_MALLOC | {"OMP_NUM_THREADS": "1"}
    variables |= {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    (folder / "step").write_text("0")
    (folder / "checkpoint.pt").unlink(missing_ok=True)
    command, quiet = [*launch, str(folder), *words], subprocess.DEVNULL
    with subprocess.Popen(command, env=variables, stderr=quiet) as peer:
        try:
            yield lambda: int((folder / "step").read_text())
        finally:
            peer.terminate()
