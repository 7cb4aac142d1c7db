# Default parameters of both nodes. Pass an edited copy as params_file:=PATH.
# Generated from the settings by `make reference`.
/**:
  ros__parameters:
    # A georeferenced raster, an MBTiles file, a directory of tiles or of maps, or a list of these.
    map: ''
    # LAT,LON of the drone at the first frame. Empty: use GNSS or the relocalizer.
    start: ''
    # Path of the relocalizer's map index. Empty: build one and cache it.
    index: ''
    # Configure and activate at startup, without a lifecycle manager.
    autostart: false
    # Nice value (CPU priority) of the relocalizer.
    relocalizer_nice: 10

    model:
      # A CMIN checkpoint (.safetensors). Empty: the bundled weights.
      weights: ''
      # The source of positions. heatmap: the paper's LCAM, neck and head, which is slower.
      head: descriptors
      # auto selects CUDA if it is available.
      device: auto
      # DINOv2-small's file or directory. Empty: the copy from cmin models --download. none: disabled.
      witness: ''

    errors:
      # Sigma of the map's offset per axis, m. The default suits a basemap; 1 suits an orthophoto.
      map_m: 3.0
      # Known offset: map position minus true position, east, m.
      map_east_m: 0.0
      # The same, north, m. cmin doctor measures both.
      map_north_m: 0.0
      # Sigma of the varying error of pitch and roll, degrees.
      tilt_deg: 1.0
      # Initial sigma of their bias, including the mount's, degrees.
      tilt_bias_deg: 3.0
      # Initial sigma of the compass bias, degrees.
      compass_deg: 8.0
      # Initial sigma of the height input, as a fraction of it.
      height_share: 0.1

    tracking:
      # Sigma of an initial position that has none, m.
      start_sigma_m: 30.0
      # Typical top ground speed, m/s. It sizes the first searches, and is not a limit.
      max_speed_mps: 25.0
      # Coasting ends above this published sigma, m. It scales with footprints over 150 m.
      max_coast_sigma_m: 15.0
      # A coast on the velocity input may grow to this sigma instead, m, unless the map contradicts it.
      max_dead_reckoning_sigma_m: 60.0
      # Coasting ends this long after the last fix, s.
      max_coast_s: 120.0
      # Frames this soon after a map match use only optical flow, s. 0 matches every frame with the map.
      map_interval_s: 0.18
      # Without a height input, search from 25 m up to this, m.
      max_search_height_m: 2000.0

    terrain:
      # A raster of ground elevations (GeoTIFF or VRT). Empty: flat ground.
      dem: ''
      # The reference level of the height input. sea requires terrain.dem.
      height_above: ground
      # LAT,LON of the take-off. Empty: the start of the first track.
      takeoff: ''

    camera:
      # A ROS, OpenCV or Kalibr calibration, which may include the mount. Empty: use CameraInfo.
      calibration: ''
      # Source of the camera's orientation. auto uses tf if it has the transform, otherwise fixed.
      mount: auto
      # Yaw, pitch and roll on the body, deg. Pitch -90 points down, with the image top toward the nose.
      mount_deg: [0.0, -90.0, 0.0]
      # rectified: the images are already undistorted. auto decides by the topic's name.
      image: auto

    inputs:
      # Set to false if the attitude's yaw does not come from a compass.
      has_heading: true
      # Delay from the exposure to the image stamp, s. It is subtracted from the stamp.
      camera_delay_s: 0.0
      # Maximum time between an image and an attitude sample that is used for it, s.
      attitude_max_age_s: 0.25
      # Maximum time between an image and a height sample that is used for it, s.
      height_max_age_s: 2.0
      # Added to the height input to give the camera's height above the ground, m.
      height_offset_m: 0.0
      # Set to true if the height is measured along the body's down axis.
      height_is_slant: false
      # Maximum time that an image waits for late inputs, s.
      max_wait_s: 0.2
      # Time without a frame after which there is no fix, s.
      frame_timeout_s: 4.0
      # A GNSS fix that reports a larger standard deviation is ignored, m.
      gnss_max_sigma_m: 50.0
      # Set to false if the attitude's roll and pitch are not measured.
      has_tilt: true
      # Axes of the velocity input. auto: enu for the frames map, odom, world and enu, else body.
      velocity_frame: auto
      # Maximum time between an image and a velocity sample that is used for it, s.
      velocity_max_age_s: 0.5

    output:
      # frame_id of cmin/odometry, an east-north-up frame.
      map_frame: map
      # LAT,LON of the origin of map_frame. Empty: the first position.
      origin: ''
      # auto: map to odom, if the velocity input is an Odometry. base_link: map to base_frame.
      tf: auto
      # The child frame if output.tf is base_link.
      base_frame: base_link
      # Altitude above the WGS84 ellipsoid at which the height input is 0, m. .nan: derive it from GNSS.
      ground_altitude_m: .nan
      # Standard deviation of output.ground_altitude_m, or of the one from GNSS, m.
      ground_sigma_m: 10.0
      # Sigma of the ground's slope without a DEM, which widens the altitude's variance.
      ground_slope_sigma: 0.1
