"""Conversion between settings models and ROS parameters, whose names have the form `group.field`."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from cmin_ros.common.files import read_text
from cmin_ros.errors import InputError, format_validation_error
from cmin_ros.pipeline.settings import NodeSettings

MAX_FILE_BYTES = 1 << 20

_log = logging.getLogger(__name__)
_LOCALIZER_KEY_PATTERN = re.compile(r"(?:.*[./])?(?:\*\*?|cmin_localizer)\.ros__parameters\.(.+)")


def iterate_parameters(model: type[BaseModel] = NodeSettings, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield the full name and the field of each parameter, ungrouped parameters first."""
    for name, field in sorted(model.model_fields.items(), key=lambda item: isinstance(item[1].default, BaseModel)):
        if isinstance(field.default, BaseModel):
            yield from iterate_parameters(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


def get_ros_default(field: FieldInfo) -> Any:
    """Return the default as a ROS parameter value. ROS has no null and no empty list, so both become ""."""
    if field.default is None or field.default == []:
        return ""
    return list(field.default) if isinstance(field.default, tuple) else field.default


def belongs_to_model(name: str, model: type[BaseModel] = NodeSettings) -> bool:
    """Return whether `name` is a field of `model` or is inside one of its groups. Other names may be other nodes'."""
    return name.split(".")[0] in model.model_fields


def describe_unknown_name(name: str, model: type[BaseModel] = NodeSettings) -> str:
    """Return a clause that reports `name` as unknown and suggests the closest parameter name."""
    suggestions = get_close_matches(name, dict(iterate_parameters(model)), 1)
    return f"{name} is not a known name" + (f" (did you mean {suggestions[0]}?)" if suggestions else "")


def parse_parameters(
    values: Mapping[str, Any], model: type[BaseModel] = NodeSettings, error_prefix: str = "Parameter"
) -> Any:
    """Return an instance of `model` from parameter values keyed by full name.

    Raises:
        InputError: A name is unknown or a value is invalid. The message begins with `error_prefix`.
    """
    nested_values: dict[str, Any] = {}
    known_fields = dict(iterate_parameters(model))
    for name, value in values.items():
        if name not in known_fields:
            raise InputError(f"{error_prefix} {describe_unknown_name(name, model)}.")
        *group_names, field_name = name.split(".")
        group = nested_values
        for group_name in group_names:
            group = group.setdefault(group_name, {})
        group[field_name] = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else value
    try:
        return model.model_validate(nested_values)
    except ValidationError as error:
        raise InputError(f"{error_prefix} {format_validation_error(error)}.") from error


def read_parameter_file(path: Path) -> dict[str, Any]:
    """Return the values that a ROS parameter file sets for the localizer, keyed by full name."""
    text = read_text(path, MAX_FILE_BYTES)
    try:
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            raise InputError(f"The parameter file {path} contains a YAML alias, which ROS does not support.")
        entries = dict(_flatten_yaml("", yaml.compose(text, yaml.SafeLoader)))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"The parameter file {path} is not valid YAML: {' '.join(str(error).split())}.") from error
    values = {match[1]: value for key, value in entries.items() if (match := _LOCALIZER_KEY_PATTERN.fullmatch(key))}
    if not values:
        raise InputError(f"The parameter file {path} has nothing in ros__parameters under /** or cmin_localizer.")
    if unknown_names := [name for name in values if not belongs_to_model(name) and name != "use_sim_time"]:
        _log.warning("%s: ignoring unknown parameters: %s.", path, ", ".join(unknown_names))
    return {name: value for name, value in values.items() if belongs_to_model(name)}


def write_parameter_file(path: Path, values: Mapping[str, Any]) -> None:
    """Write a ROS parameter file that sets `values` for every node."""
    document = {"/**": {"ros__parameters": dict(values)}}
    path.write_text(yaml.safe_dump(document, sort_keys=False, allow_unicode=True), encoding="utf-8")


def _flatten_yaml(name: str, node: yaml.Node | None) -> Iterator[tuple[str, Any]]:
    """Yield dotted names and values. Walking the node tree merges a repeated group, as ROS does; loading would not."""
    if isinstance(node, yaml.MappingNode):
        for key, child in node.value:
            yield from _flatten_yaml(f"{name}.{key.value}", child)
    elif node is not None:
        yield name, yaml.SafeLoader("").construct_document(node)
