"""Prints, as JSON, the steps and values that TensorBoard finds in a folder."""

import json
import sys

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

run = EventAccumulator(sys.argv[1]).Reload()
scalars = {
    tag: [(event.step, event.value) for event in run.Scalars(tag)]
    for tag in run.Tags()["scalars"]
}
print(json.dumps(scalars))
