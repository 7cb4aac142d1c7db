"""Tile URL templates for one Web Mercator layer of a WMTS server."""

import math
import re
from urllib.parse import parse_qsl, urlencode, urlsplit

from owslib.wmts import ContentMetadata, ServiceException, TileMatrixSet, WebMapTileService

from cmin_ros.errors import InputError
from cmin_ros.maps.preparation.http_client import HttpClient, expand_url_template, get_host
from cmin_ros.maps.tiles import EQUATOR_M

_STANDARD_PIXEL_SIZE_M = 0.28e-3  # WMTS scale denominators refer to it
_WEB_MERCATOR_CRS = re.compile(r"\b(3857|900913|102100)$")
_IMAGE_FORMATS = ("image/jpeg", "image/jpg", "image/png", "image/webp", "image/jpgpng")  # in order of preference
_RESERVED_QUERY_KEYS = {"service", "request", "version", "layer"}


def fetch_layer(client: HttpClient, url: str, layer_name: str) -> tuple[dict[int, str], str]:
    """Fetch the capabilities at `url`, and return a layer's tile URL template for each zoom, and the provider's name.

    `layer_name` may be empty if the server has one layer. The templates contain {TileCol} and {TileRow}.

    Raises:
        InputError: The capabilities are invalid, or they have no such layer with Web Mercator image tiles.
    """
    host = get_host(url)
    document = client.fetch_url(url, "the capabilities") or b""
    try:
        # OWSLib only parses. It gets no URL, so it can neither connect nor put a key in a message.
        service = WebMapTileService(None, xml=document)
    except (SyntaxError, ValueError, KeyError, AttributeError, TypeError, ServiceException):  # may quote the URL
        raise InputError(
            f"{host} sent no valid WMTS capabilities: check --url, or pass a template with {{z}}, {{x}} and {{y}}."
        ) from None
    names = list(service.contents)
    layer = service.contents.get(layer_name or (names[0] if len(names) == 1 else ""))
    if layer is None:
        choices = ", ".join(names[:20]) + (" and more" if len(names) > 20 else "")
        raise InputError(f"--layer is {layer_name!r}, but it should be a layer of {host}: {choices or 'it has none'}.")
    matrix_ids_by_set = {
        name: _get_matrix_ids(matrix_set)
        for name, matrix_set in service.tilematrixsets.items()
        if name in layer.tilematrixsetlinks and _WEB_MERCATOR_CRS.search(matrix_set.crs)
    }
    set_name, matrix_ids = max(matrix_ids_by_set.items(), key=lambda entry: len(entry[1]), default=("", {}))
    if not matrix_ids:
        raise InputError(
            f"The layer {layer.id} has no Web Mercator tiles: save it with gdal_translate, and pack that file."
        )
    style = max(layer.styles, key=lambda name: layer.styles[name]["isDefault"], default=None)
    values = {name.lower(): dimension["default"] for name, dimension in layer.dimensions.items()}
    values |= {"layer": layer.id, "style": style or "default", "tilematrixset": set_name}
    template = _build_url_template(service, layer, url)
    templates = {zoom: expand_url_template(template, values | {"z": name}) for zoom, name in matrix_ids.items()}
    return templates, (service.provider.name or "") if hasattr(service, "provider") else ""


def _get_matrix_ids(matrix_set: TileMatrixSet) -> dict[int, str]:
    """Return, by zoom, the identifiers of the tile matrices that coincide with the XYZ grid."""
    matrix_ids = {}
    for matrix in matrix_set.tilematrix.values():
        tile_size_m = matrix.scaledenominator * _STANDARD_PIXEL_SIZE_M * matrix.tilewidth
        west, north = matrix.topleftcorner
        if max(abs(west + EQUATOR_M / 2), abs(north - EQUATOR_M / 2)) < 1 and 0 < tile_size_m < math.inf:
            zoom = round(math.log2(EQUATOR_M) - math.log2(tile_size_m))
            if math.isclose(math.ldexp(tile_size_m, zoom), EQUATOR_M, rel_tol=1e-4):
                matrix_ids[zoom] = matrix.identifier
    return matrix_ids


def _build_url_template(service: WebMapTileService, layer: ContentMetadata, capabilities_url: str) -> str:
    """Return the layer's RESTful template if it has one, and otherwise a GetTile query with placeholders.

    Extra query parameters of `capabilities_url`, such as a key, are appended if the tiles are on the same host.
    """
    resources = {item["format"]: item["template"] for item in layer.resourceURLs if item["resourceType"] == "tile"}
    template = next((resources[name] for name in _IMAGE_FORMATS if name in resources), None)
    query = []
    if template is None:
        image_format = next((name for name in _IMAGE_FORMATS if name in layer.formats), None)
        endpoints = [
            method["url"]
            for operation in service.operations
            if getattr(operation, "name", None) == "GetTile"
            for method in operation.methods
            if method["type"] == "Get"
        ]
        if not (image_format and endpoints):
            raise InputError(f"The layer {layer.id} has no URL for JPEG, PNG or WebP tiles.")
        template = endpoints[0]
        names = ("Layer", "Style", "TileMatrixSet", "TileMatrix", "TileRow", "TileCol", *layer.dimensions)
        query = [("SERVICE", "WMTS"), ("REQUEST", "GetTile"), ("VERSION", "1.0.0"), ("FORMAT", image_format)]
        query += [(name.upper(), f"{{{name}}}") for name in names]
    if get_host(template) == get_host(capabilities_url):
        used_keys = {key.lower() for key, _ in parse_qsl(urlsplit(template).query) + query} | _RESERVED_QUERY_KEYS
        query += [item for item in parse_qsl(urlsplit(capabilities_url).query) if item[0].lower() not in used_keys]
    separator = "&" if urlsplit(template).query else "?"
    return template.rstrip("?&") + (separator + urlencode(query) if query else "")
