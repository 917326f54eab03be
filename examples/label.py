"""Labels pictures over gRPC, with no access to the store.

Needs `pip install grpcio-tools`, and a folder from `fieldmark credentials --out`.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc

sys.path.append(str(Path(__file__).resolve().parent.parent / "proto"))
job_pb, job_rpc = grpc.protos_and_services("fieldmark/v1/job.proto")
pb, rpc = grpc.protos_and_services("fieldmark/v1/label.proto")


def connect(folder: Path) -> grpc.Channel:
    credentials = grpc.composite_channel_credentials(
        grpc.ssl_channel_credentials((folder / "ca.pem").read_bytes()),
        grpc.access_token_call_credentials((folder / "token").read_text()),
    )
    return grpc.secure_channel((folder / "address").read_text(), credentials)


def read(files: list[Path]) -> Iterator[Any]:
    return (pb.Picture(name=str(file), data=file.read_bytes()) for file in files)


def streamed(channel: grpc.Channel, detector: str, files: list[Path]) -> Iterator[Any]:
    """Labels come back while pictures still go up, and nothing is kept."""
    requests = (
        pb.LabelPicturesRequest(detector=detector, picture=picture)
        for picture in read(files)
    )
    for response in rpc.LabelServiceStub(channel).LabelPictures(requests):
        yield response.label


def as_job(
    channel: grpc.Channel, detector: str, files: list[Path], name: str
) -> Iterator[Any]:
    """The job goes on without us, and the same call again attaches to it."""
    labels = rpc.LabelServiceStub(channel)
    labels.UploadPictures(
        pb.UploadPicturesRequest(
            name=name, detector=detector, count=len(files), picture=picture
        )
        for picture in read(files)
    )
    watch = job_pb.WatchJobRequest(name=name)
    for news in job_rpc.JobServiceStub(channel).WatchJob(watch):
        print(f"{news.job.step}/{news.job.steps} {news.job.error}", file=sys.stderr)
    request = pb.ListLabelsRequest(name=name)
    while True:
        page = labels.ListLabels(request)
        yield from page.labels
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("credentials", type=Path)
    parser.add_argument("detector")
    parser.add_argument("pictures", type=Path, nargs="+")
    parser.add_argument("--job", help="upload them as a durable job of this name")
    args = parser.parse_args()

    with connect(args.credentials) as channel:
        call = (channel, args.detector, args.pictures)
        for label in as_job(*call, args.job) if args.job else streamed(*call):
            box, score = label.detection.box, label.detection.score
            found = f"{box.x1},{box.y1},{box.x2},{box.y2} {score:.3f}"
            print(label.image, label.error or found)


if __name__ == "__main__":
    main()
