"""The package's metadata and layout. `make lint` checks the import layers."""

from pathlib import Path

import cmin_ros


def test_package_xml_has_the_package_version():
    assert f"<version>{cmin_ros.__version__}</version>" in (Path(__file__).parents[2] / "package.xml").read_text()


def test_every_source_directory_is_an_installable_package():
    directories = {path.parent for path in Path(cmin_ros.__file__).parent.rglob("*.py")}
    assert [directory for directory in directories if not (directory / "__init__.py").exists()] == []
