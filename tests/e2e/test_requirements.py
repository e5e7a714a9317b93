"""pyproject.toml, against the metadata of the libraries that it names."""

import tomllib
from importlib.metadata import metadata

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tests.support.helpers import ROOT

# These come only as wheels for particular Pythons. Their classifiers name those, while Requires-Python has no end.
WITHOUT_SOURCE = ("onnxruntime", "ray", "torch")


def test_it_allows_just_the_pythons_that_every_dependency_supports():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pythons = supported = [f"3.{minor}" for minor in range(8, 30)]
    for name in (Requirement(line).name for line in project["dependencies"]):
        supported = list(SpecifierSet(metadata(name).get("Requires-Python", "")).filter(supported))
    for name in WITHOUT_SOURCE:
        classifiers = metadata(name).get_all("Classifier")
        supported = [python for python in supported if f"Programming Language :: Python :: {python}" in classifiers]
    assert list(SpecifierSet(project["requires-python"]).filter(pythons)) == supported
