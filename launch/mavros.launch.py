"""Run localize.launch.py, with all its arguments, on the MAVROS topics. Nothing is sent to MAVROS."""

from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.substitutions import FindPackageShare

from launch import LaunchDescription

# Not global_position/global: that is the autopilot's estimate, which may already include the localizer's fixes.
TOPICS = {"imu": "imu/data", "height": "global_position/rel_alt", "gnss": "global_position/raw/fix"}


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            DeclareLaunchArgument("mavros", default_value="/mavros", description="The namespace of MAVROS."),
            *(
                DeclareLaunchArgument(name, default_value=[LaunchConfiguration("mavros"), f"/{topic}"])
                for name, topic in TOPICS.items()
            ),
            IncludeLaunchDescription(
                PathJoinSubstitution([FindPackageShare("cmin_ros"), "launch", "localize.launch.py"])
            ),
        ]
    )
