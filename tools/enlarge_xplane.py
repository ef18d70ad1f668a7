"""Makes a large XPlane for benchmarks, by repeating the timeline of a real one. It needs a Python with TensorFlow."""

import argparse
import gzip
from pathlib import Path

from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XLine, XSpace

MB = 1_000_000
PS_PER_NS = 1_000


def duration_ps(lines: list[XLine]) -> int:
    """The time from the start of the first event to the end of the last."""
    starts: list[int] = []
    ends: list[int] = []
    for line in lines:
        for event in line.events:
            starts.append(line.timestamp_ns * PS_PER_NS + event.offset_ps)
            ends.append(starts[-1] + event.duration_ps)
    return max(ends) - min(starts)


def repeat_timeline(space: XSpace, wanted_bytes: int) -> None:
    lines = [line for plane in space.planes for line in plane.lines]
    period_ps = duration_ps(lines)
    event_counts = [len(line.events) for line in lines]
    total_bytes = space.ByteSize()
    shift_ps = 0
    while total_bytes < wanted_bytes:
        shift_ps += period_ps
        for line, event_count in zip(lines, event_counts, strict=True):
            for original in line.events[:event_count]:
                copy = line.events.add()
                copy.CopyFrom(original)
                copy.offset_ps += shift_ps
                # A key and a length come before each event.
                total_bytes += copy.ByteSize() + 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="an XPlane, which may be gzipped")
    parser.add_argument("output", type=Path)
    parser.add_argument("--megabytes", type=int, default=100)
    arguments = parser.parse_args()

    content = arguments.source.read_bytes()
    space = XSpace.FromString(gzip.decompress(content) if arguments.source.suffix == ".gz" else content)
    repeat_timeline(space, arguments.megabytes * MB)
    arguments.output.write_bytes(space.SerializeToString())


if __name__ == "__main__":
    main()
