"""QGroundControl plans in the local frame of `synthetic_maps`."""

import json

from helpers.synthetic_maps import LOCAL_FRAME

CENTER_OPTION = f"{LOCAL_FRAME.lat},{LOCAL_FRAME.lon}"  # a value for --around

# MAV_CMD values.
WAYPOINT, LOITER_TIME, RETURN_TO_LAUNCH, LAND, TAKEOFF = 16, 19, 20, 21, 22
DO_JUMP, CHANGE_SPEED, SET_ROI_LOCATION, SET_TRIGGER_DISTANCE = 177, 178, 195, 206


def to_coordinate(east, north):
    return LOCAL_FRAME.to_degrees([east, north]).tolist()


def make_plan_item(command, coordinate=(0, 0), params=(0, 0, 0, None), **fields):
    """Return a SimpleItem at 80 m. `params` are the first four parameters, and `fields` override its JSON keys."""
    return {"type": "SimpleItem", "command": command, "frame": 3, "params": [*params, *coordinate, 80], **fields}


def write_plan(path, items, home=(0, 0), rally_points=()):
    """Write a .plan file and return `path`. `home` is in meters east and north."""
    mission = {"version": 2, "firmwareType": 12, "items": items, "plannedHomePosition": [*to_coordinate(*home), 400]}
    plan = {"fileType": "Plan", "version": 1, "groundStation": "QGroundControl", "mission": mission}
    path.write_text(json.dumps(plan | {"rallyPoints": {"version": 2, "points": list(rally_points)}}, indent=4))
    return path
