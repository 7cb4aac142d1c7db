"""`cmin maps pack` with a WMTS capabilities URL."""

import traceback
from urllib.parse import parse_qsl, urlsplit

import pytest

from cmin_ros.errors import InputError
from helpers.fake_tile_server import API_KEY
from helpers.synthetic_maps import EQUATOR_M, assert_pack_complete, render_tile

CAPABILITIES_PATH = f"/wmts?service=WMTS&request=GetCapabilities&token={API_KEY}"


def make_capabilities(server_url, resource_element="", crs="urn:ogc:def:crs:EPSG:6.18.3:3857"):
    """Return capabilities with two layers, of which `ortho` has tiles at zooms 16 and 17."""
    matrices = "".join(
        f"<TileMatrix><ows:Identifier>web:L{zoom - 10}</ows:Identifier>"
        f"<ScaleDenominator>{EQUATOR_M / 256 / 2**zoom / 0.00028:.6f}</ScaleDenominator>"
        "<TopLeftCorner>-20037508.34 20037508.34</TopLeftCorner><TileWidth>256</TileWidth><TileHeight>256</TileHeight>"
        f"<MatrixWidth>{2**zoom}</MatrixWidth><MatrixHeight>{2**zoom}</MatrixHeight></TileMatrix>"
        for zoom in (16, 17)
    )
    return f"""<Capabilities xmlns="http://www.opengis.net/wmts/1.0" xmlns:ows="http://www.opengis.net/ows/1.1"
        xmlns:xlink="http://www.w3.org/1999/xlink">
      <ows:ServiceProvider><ows:ProviderName>Mapping Agency</ows:ProviderName></ows:ServiceProvider>
      <ows:OperationsMetadata><ows:Operation name="GetTile"><ows:DCP><ows:HTTP>
        <ows:Get xlink:href="{server_url}/kvp?"/></ows:HTTP></ows:DCP></ows:Operation></ows:OperationsMetadata>
      <Contents>
        <Layer><ows:Identifier>roads</ows:Identifier></Layer>
        <Layer><ows:Identifier>ortho</ows:Identifier><Format>image/png</Format>{resource_element}
          <Style><ows:Identifier>gray</ows:Identifier></Style>
          <Style isDefault="true"><ows:Identifier>normal</ows:Identifier></Style>
          <Dimension><ows:Identifier>Time</ows:Identifier><Default>2024</Default>
            <Value>2020</Value><Value>2024</Value></Dimension>
          <TileMatrixSetLink><TileMatrixSet>web</TileMatrixSet></TileMatrixSetLink></Layer>
        <TileMatrixSet><ows:Identifier>web</ows:Identifier><ows:SupportedCRS>{crs}</ows:SupportedCRS>{matrices}
        </TileMatrixSet></Contents></Capabilities>""".encode()


@pytest.mark.parametrize("is_restful", [False, True], ids=["kvp", "restful"])
def test_wmts_pack_uses_layer_defaults_and_forwards_key(server, download_pack, pack_path, is_restful):
    template = server.url + "/ortho/{Style}/{Time}/{TileMatrixSet}/{TileMatrix}/{TileRow}/{TileCol}"
    resource_element = f'<ResourceURL format="image/png" resourceType="tile" template="{template}"/>' * is_restful

    def get_response(path):
        query = dict(parse_qsl(urlsplit(path).query))
        if query.get("token") != API_KEY:
            return 403, {}
        if path.startswith("/wmts"):
            return make_capabilities(server.url, resource_element)
        keys = "LAYER", "STYLE", "TIME", "TILEMATRIXSET", "TILEMATRIX", "TILEROW", "TILECOL"
        *values, row, column = urlsplit(path).path.split("/")[1:] if is_restful else map(query.get, keys)
        if values == ["ortho", "normal", "2024", "web", "web:L7"] and (is_restful or query["REQUEST"] == "GetTile"):
            return render_tile(17, int(column), int(row))
        return 400, {}

    server.get_response = get_response
    assert "zoom 17" in download_pack(CAPABILITIES_PATH, "--layer", "ortho", attribution="")
    assert_pack_complete(pack_path, "Mapping Agency")
    assert sum(path.startswith("/wmts") for path in server.request_paths) == 1  # OWSLib sends no request


def test_wmts_pack_lists_layers_if_none_is_selected(server, download_pack):
    server.get_response = lambda path: make_capabilities(server.url)
    with pytest.raises(InputError, match="roads, ortho"):
        download_pack(CAPABILITIES_PATH)


def test_wmts_pack_rejects_layer_without_web_mercator(server, download_pack):
    server.get_response = lambda path: make_capabilities(server.url, crs="EPSG:2056")
    with pytest.raises(InputError, match="no Web Mercator"):
        download_pack(CAPABILITIES_PATH, "--layer", "ortho")


@pytest.mark.parametrize(
    "response",
    [
        (404, {}),
        b"not XML",
        b"<html>Sign in</html>",
        f"<Report><ServiceException>Invalid token {API_KEY}</ServiceException></Report>".encode(),
        make_capabilities("").replace(b"<TileWidth>256</TileWidth>", b""),
    ],
    ids=["not found", "text", "html", "service exception", "incomplete matrix"],
)
def test_wmts_pack_rejects_invalid_capabilities_without_leaking_key(server, download_pack, response):
    server.get_response = lambda path: response
    with pytest.raises(InputError, match="no valid WMTS capabilities") as raised:
        download_pack(CAPABILITIES_PATH)
    assert API_KEY not in "".join(traceback.format_exception(raised.value))
    assert len(server.request_paths) == 1
