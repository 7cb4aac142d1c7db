"""Play a bag through both nodes on simulated time, then shut down. The arguments of localize.launch.py apply too."""

from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    IncludeLaunchDescription,
    OpaqueFunction,
    Shutdown,
    UnsetLaunchConfiguration,
)
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.substitutions import ExecutableInPackage, FindPackageShare

from launch import LaunchContext, LaunchDescription

TOPICS = ["image", "camera_info", "imu", "height", "gnss", "truth", "velocity"]
# Arguments passed to `cmin bag play` as options of the same name, with their defaults and descriptions.
OPTIONS = {
    "rate": ("1", "Playback speed. 0 waits for each frame's result, so that no frame is skipped."),
    "laps": ("1", "How many times to play the bag. 0 loops until stopped."),
    "withhold_gnss": ("", "Seconds into the bag from which GNSS is not played."),
    "namespace": ("", "The namespace of the nodes and their topics."),
    **{name: ("", f"The bag's topic for {name}, or none. Empty: select it by message type.") for name in TOPICS},
    "velocity": ("", "The bag's velocity topic, or none. Empty: cmin/velocity_input, if the bag has it."),
}


def create_player(context: LaunchContext) -> list[ExecuteProcess]:
    values = {name.replace("_", "-"): LaunchConfiguration(name).perform(context) for name in OPTIONS}
    options = [f"--{name}={value}" for name, value in values.items() if value]
    command = [ExecutableInPackage("cmin", "cmin_ros"), "bag", "play", *options, "--", LaunchConfiguration("bag")]
    return [ExecuteProcess(cmd=command, name="cmin_player", output="screen", on_exit=Shutdown())]


def generate_launch_description() -> LaunchDescription:
    localize = PathJoinSubstitution([FindPackageShare("cmin_ros"), "launch", "localize.launch.py"])
    return LaunchDescription(
        [
            DeclareLaunchArgument("bag", description="A rosbag2 directory, or an .mcap, .db3 or ROS 1 .bag file."),
            *(
                DeclareLaunchArgument(name, default_value=default, description=description)
                for name, (default, description) in OPTIONS.items()
            ),
            OpaqueFunction(function=create_player),
            # The player renames the bag's topics, so the nodes keep their default topics.
            *(UnsetLaunchConfiguration(name) for name in TOPICS),
            IncludeLaunchDescription(localize, launch_arguments=[("use_sim_time", "true")]),
        ]
    )
