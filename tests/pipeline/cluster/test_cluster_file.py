"""ray_cluster.yaml, as far as it can be checked with no cloud."""

import subprocess
import tomllib

import pytest
import yaml

from pipeline.execution.workers import Node, workers_of
from tests.support.helpers import ROOT

COMMANDS = ("setup_commands", "head_start_ray_commands", "worker_start_ray_commands")


@pytest.fixture
def config():
    return yaml.safe_load((ROOT / "ray_cluster.yaml").read_text())


def test_it_meets_rays_schema(config):
    from jsonschema import ValidationError
    from ray.autoscaler._private.util import prepare_config, validate_config

    validate_config(prepare_config(config))
    with pytest.raises(ValidationError):
        validate_config(prepare_config(config | {"max_wokrers": 2}))


def test_a_cpu_head_has_spot_gpu_workers_that_scale_to_zero(config):
    head, worker = config["available_node_types"].values()
    assert (head["resources"], "InstanceMarketOptions" in head["node_config"]) == ({"CPU": 0}, False)
    assert (worker["min_workers"], worker["node_config"]["InstanceMarketOptions"]) == (0, {"MarketType": "spot"})
    assert workers_of(config) == [Node(4, 1)] * 8
    assert workers_of(config | {"max_workers": 2}) == [Node(4, 1)] * 2


def test_only_ssh_is_open_and_ray_wants_a_token(config):
    head, everything = " ".join(config["head_start_ray_commands"]), yaml.safe_dump(config)
    assert config["provider"]["security_group"].keys() == {"GroupName"}  # no rules beyond Ray's own
    assert ("0.0.0.0" in everything, "SecurityGroupIds" in everything) == (False, False)
    assert ("mlflow server --host 127.0.0.1" in head, "--dashboard-host=127.0.0.1" in head) == (True, True)
    assert (config["auth_mode"], "RAY_AUTH_MODE=token" in " ".join(config["setup_commands"])) == ("token", True)


def test_every_node_mounts_the_storage_and_installs_the_project(config):
    setup = " ".join(config["setup_commands"])
    assert (" /mnt/spantune)" in setup, "SPANTUNE_STORAGE=/mnt/spantune/" in setup) == (True, True)
    assert "cd ~/spantune && ~/venv/bin/pip install" in setup
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]["find"]["include"]
    needed = [*(name.rstrip("*") for name in packages), "pyproject.toml", "constraints.txt", "README.md"]
    assert config["file_mounts"] == {f"~/spantune/{name}": f"./{name}" for name in needed}


def test_its_commands_are_valid_shell(config):
    for command in (command for key in COMMANDS for command in config[key]):
        assert subprocess.run(["bash", "-n", "-c", command]).returncode == 0, command
