from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bevperc.cli import options
from bevperc.errors import BackendError, ConfigError

PASS_ON_OPTIONS = {"ignore_unknown_options": True}


def ros(
    bundle: options.BundlePath,
    where: options.BackendOptions,
    ros_arguments: Annotated[list[str] | None, Argument(metavar="[--ros-args ...]", help="For ROS itself.")] = None,
    rig: Annotated[Path | None, Option(help=options.RIG_HELP)] = None,
    min_score: Annotated[float, Option(min=0, max=1, help="Leave out boxes with a lower score.")] = 0.0,
) -> None:
    """Run a bundle as a ROS 2 node, which publishes boxes, markers, the map and diagnostics."""
    if ros_arguments and ros_arguments[0] != "--ros-args":
        raise ConfigError(f"There is no option {ros_arguments[0]}. ROS's own come last, after --ros-args.")
    try:
        import rclpy  # noqa: F401
    except ImportError as error:
        raise BackendError(
            f"Cannot import rclpy ({error}). Source your ROS 2's setup.bash, and run bevperc on the Python that it "
            "was built for. To run a bag, `bevperc run --bag` needs no ROS."
        ) from error

    from bevperc.engine import Engine
    from bevperc.ros.node import run_node
    from bevperc.ros.rig import read_ros_rig

    sensors, folder = read_ros_rig(rig), options.open_bundle(bundle).folder
    with Engine(folder, **vars(where), axes="vehicle", track=True) as engine:
        run_node(engine, sensors, min_score, ros_arguments or ())
