# Fuses cmin/fix with an IMU in robot_localization. docs/autopilot.md gives the commands and their prerequisites.
ekf_filter_node:
  ros__parameters:
    frequency: 30.0
    two_d_mode: false
    # A fix has its image's stamp, so it arrives late. The filter rewinds to that time.
    smooth_lagged_data: true
    history_length: 5.0

    # With world_frame equal to odom_frame, the filter publishes map -> base_link itself. If another node publishes
    # odom -> base_link, set map_frame: map and odom_frame: odom.
    map_frame: earth
    odom_frame: map
    world_frame: map
    base_link_frame: base_link

    # Rows: position, attitude, velocity, angular velocity, acceleration. The velocity in cmin/odometry comes from
    # the same frames as the fix, so fusing it would count them twice.
    odom0: odometry/gps
    odom0_config: [true, true, true,
                   false, false, false,
                   false, false, false,
                   false, false, false,
                   false, false, false]
    odom0_queue_size: 10

    imu0: imu/data
    imu0_config: [false, false, false,
                  true, true, true,
                  false, false, false,
                  true, true, true,
                  true, true, true]
    imu0_queue_size: 50
    imu0_remove_gravitational_acceleration: true

navsat_transform_node:
  ros__parameters:
    frequency: 30.0
    # The filter's yaw is the IMU's, in east-north-up. This keeps map aligned with true north despite compass error.
    use_odometry_yaw: true
    magnetic_declination_radians: 0.0
    yaw_offset: 0.0
    zero_altitude: false
    publish_filtered_gps: true
    transform_timeout: 0.1
