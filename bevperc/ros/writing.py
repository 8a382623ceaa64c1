"""Writing MCAP files that Foxglove and `ros2 bag` read."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mcap.writer import Writer

from bevperc.config import ModelConfig
from bevperc.frame import Frame
from bevperc.result import Result
from bevperc.ros import messages, topics
from bevperc.ros.messages import Message
from bevperc.ros.outputs import outputs_of

LIBRARY = "bevperc"
FOREVER = {"sec": 0, "nsec": 0}  # No limit.
# Reliable and transient local, in rosbag2's numbers. A listener that starts late then still gets static transforms.
LATCHED = {"history": 1, "depth": 1, "reliability": 1, "durability": 1, "deadline": FOREVER, "lifespan": FOREVER}
LATCHED |= {"liveliness": 1, "liveliness_lease_duration": FOREVER, "avoid_ros_namespace_conventions": False}

WriteMessage = Callable[[str, int, Message], None]  # Takes a topic, the log time in nanoseconds, and a message.


@contextmanager
def writing_mcap(file: Path, library: str = LIBRARY) -> Iterator[WriteMessage]:
    channels: dict[str, int] = {}
    with file.open("wb") as stream:
        writer = Writer(stream)
        writer.start("ros2", library)

        def write(topic: str, nanoseconds: int, message: Message) -> None:
            if topic not in channels:
                definition, _ = messages.type_store().generate_msgdef(message.__msgtype__, ros_version=2)
                schema = writer.register_schema(message.__msgtype__, "ros2msg", definition.encode())
                offered = json.dumps([LATCHED]) if topics.is_static(topic) else ""
                channels[topic] = writer.register_channel(
                    topic, messages.CDR, schema, {"offered_qos_profiles": offered}
                )
            writer.add_message(channels[topic], max(nanoseconds, 0), messages.encode(message), max(nanoseconds, 0))

        yield write
        writer.finish()


@contextmanager
def writing_results(
    file: Path, config: ModelConfig, frame_id: str, threshold: float
) -> Iterator[Callable[[str, Frame, Result], None]]:
    """The topics that the node publishes, but for its diagnostics."""
    outputs = list(outputs_of(config, threshold))
    with writing_mcap(file) as write:

        def add(name: str, frame: Frame, result: Result) -> None:
            header = messages.make_header(nanoseconds := to_nanoseconds(frame.timestamp), frame_id)
            for output in outputs:
                write(f"/{LIBRARY}/{output.topic}", nanoseconds, output.make(header, result))

        yield add


def to_nanoseconds(timestamp: float) -> int:
    """To the microsecond, which is all that a float holds of today's stamps."""
    return 1000 * round(timestamp * 1e6)
