"""Times what a failure costs three one-thread workers, in fieldmark and under torchrun.

A failure's cost is how much longer than usual the next steps take to be done.
The store is MinIO, which must be on the PATH. Run it on a quiet Linux machine.
"""

import argparse
import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import grpc
from servers import POLL, Servers, torchrun, wait_until
from train import HERE, json_of

sys.path.append(str(HERE.parent / "examples"))
from label import connect, job_pb, job_rpc

WORKERS = 3
STEPS_AFTER = 3
CALM_STEPS = 20
KILL_EVERY = 15


def seconds_for(
    step: Callable[[], int], steps: int, fault: Callable[[], None]
) -> float:
    """Times `steps` steps, with the fault just after the first has begun."""
    before = step()
    start = wait_until(lambda: step() > before)
    target = step() + steps
    fault()
    return wait_until(lambda: step() >= target) - start


def calm_step(step: Callable[[], int]) -> float:
    wait_until(lambda: step() >= 5)
    return seconds_for(step, CALM_STEPS, lambda: None) / CALM_STEPS


def cost(step: Callable[[], int], usual: float, fault: Callable[[], None]) -> float:
    return seconds_for(step, STEPS_AFTER, fault) - STEPS_AFTER * usual


def report(what: str, costs: list[float]) -> float:
    print(f"{what}: {', '.join(f'{seconds:.2f} s' for seconds in costs)}", flush=True)
    return statistics.median(costs)


class Cluster(Servers):
    """A coordinator with a standby, and the workers."""

    def __init__(self, fieldmark: list[str], folder: Path, stack: ExitStack) -> None:
        super().__init__(fieldmark, folder, stack)
        self.start_minio()
        self.coordinator = self.start_coordinator()
        self.workers = [self.start_worker() for _ in range(WORKERS)]

    def dial(self) -> None:
        json_of([*self.fieldmark, "credentials", "--out", str(self.folder)])
        self.jobs = job_rpc.JobServiceStub(connect(self.folder))

    def status(self) -> tuple[int, int]:
        """The step, and the workers on the job."""
        try:
            job = self.jobs.GetJob(job_pb.GetJobRequest(name="job")).job
        except grpc.RpcError:
            time.sleep(5 * POLL)
            self.dial()
            return 0, 0
        return job.step, job.workers

    def step(self) -> int:
        return self.status()[0]

    def replace_worker(self) -> None:
        self.workers.pop(0).kill()
        self.workers.append(self.start_worker())

    def heal(self) -> None:
        wait_until(lambda: self.status()[1] == WORKERS)
        seconds_for(self.step, 6, lambda: None)


def ours(cluster: Cluster, repeats: int) -> float:
    """Returns the cost of a worker's death."""
    cluster.dial()
    usual = calm_step(cluster.step)
    print(f"fieldmark: {usual:.2f} s a step")
    deaths, silences, takeovers = [], [], []
    for _ in range(repeats):
        deaths.append(cost(cluster.step, usual, cluster.workers[0].kill))
        cluster.replace_worker()
        cluster.heal()
        pause = lambda: cluster.workers[0].send_signal(signal.SIGSTOP)  # noqa: E731
        silences.append(cost(cluster.step, usual, pause))
        cluster.replace_worker()
        standby = cluster.start_coordinator()
        cluster.heal()
        takeovers.append(cost(cluster.step, usual, cluster.coordinator.kill))
        cluster.coordinator = standby
        cluster.heal()
    death = report("fieldmark, a worker dies", deaths)
    report("fieldmark, a worker falls silent", silences)
    report("fieldmark, the coordinator dies", takeovers)

    first, start = cluster.step(), time.perf_counter()
    for _ in range(4):
        cluster.replace_worker()
        due = time.perf_counter() + KILL_EVERY
        wait_until(lambda: cluster.step() > 0 and time.perf_counter() > due)  # noqa: B023
    share = (cluster.step() - first) * usual / (time.perf_counter() - start)
    print(f"fieldmark, a worker replaced every {KILL_EVERY} s: {share:.0%} of calm")
    return death


def theirs(words: list[str], folder: Path, repeats: int) -> float:
    """Returns the cost of a worker's death, halfway between two checkpoints."""

    def kill() -> None:
        os.kill(int((folder / "pid-1").read_text()), signal.SIGKILL)

    with torchrun(WORKERS, folder, words) as step:
        usual = calm_step(step)
        print(f"torchrun: {usual:.2f} s a step")
        deaths = []
        for _ in range(repeats):
            wait_until(lambda: step() % 10 == 4)
            deaths.append(cost(step, usual, kill))
    return report("torchrun, a worker dies", deaths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a folder of photos that `fieldmark pack` reads")
    parser.add_argument("--binary", default=str(HERE / "../target/release/fieldmark"))
    parser.add_argument("--size", default="224")
    parser.add_argument("--batch", default="32")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        fieldmark = [args.binary, "--json", "--store=s3://bucket"]
        table = f"{folder}/set.csv"
        with ExitStack() as stack:
            cluster = Cluster(fieldmark, Path(folder), stack)
            json_of([*fieldmark, "pack", args.source, "--name", "set"])
            json_of([*fieldmark, "inspect", "set", "--out", table])
            train = ["train", "set", "--name=job", "--weights=none", "--epochs=1000"]
            train += ["--size", args.size, "--batch", args.batch]
            json_of([*fieldmark, *train, f"--min-workers={WORKERS}", "--detach"])
            mine = ours(cluster, args.repeats)
            precision = json_of([*fieldmark, "status", "job"])["precision"]
        words = [args.source, table, args.size, args.batch, precision]
        peer = theirs(words, Path(folder), args.repeats)
    print(f"a worker's death: {mine:.2f} s in fieldmark, {peer:.2f} s under torchrun")


if __name__ == "__main__":
    main()
