"""ray_cluster.yaml, as far as it can be checked with no cloud."""

import subprocess
import tomllib

import pytest
import yaml

from pipeline.execution.workers import Node, workers_of
from tests.support.helpers import ROOT
from tests.support.mock_aws import launch_on_mock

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


def test_its_workers_scale_from_zero_to_the_clusters_limit(config):
    assert config["available_node_types"]["gpu_worker"]["min_workers"] == 0
    assert workers_of(config) == [Node(4, 1)] * 8
    assert workers_of(config | {"max_workers": 2}) == [Node(4, 1)] * 2


def test_its_servers_stay_on_loopback_and_ray_wants_a_token(config):
    head = " ".join(config["head_start_ray_commands"])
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


@pytest.mark.slow
class TestOnAMockOfAws:
    @pytest.fixture(scope="class")
    @staticmethod
    def seen(tmp_path_factory):
        return launch_on_mock(tmp_path_factory.mktemp("home"))

    def test_a_head_without_trials_gets_spot_gpu_workers_in_three_zones(self, seen):
        kinds = [(each["InstanceType"], each.get("InstanceLifecycle")) for each in seen["instances"]]
        assert kinds == [("m6i.xlarge", None), ("g6.xlarge", "spot")]
        assert len({subnet["AvailabilityZone"] for subnet in seen["subnets"]}) == 3
        assert seen["config"]["available_node_types"]["head"]["resources"] == {"CPU": 0}
        assert {(node.cpus, node.gpus, node.memory // 10**9) for node in workers_of(seen["config"])} == {(4, 1, 12)}

    def test_only_ssh_is_open_to_the_world(self, seen):
        [ours] = {group["GroupId"] for each in seen["instances"] for group in each["SecurityGroups"]}
        [rules] = [group["IpPermissions"] for group in seen["groups"] if group["GroupId"] == ours]
        ports = {
            (source.get("CidrIp") or source.get("GroupId"), rule.get("FromPort"), rule.get("ToPort"))
            for rule in rules
            for kind in ("IpRanges", "Ipv6Ranges", "PrefixListIds", "UserIdGroupPairs")
            for source in rule[kind]
        }
        assert ports == {("0.0.0.0/0", 22, 22), (ours, None, None)}

    def test_only_the_head_has_a_role_and_its_keys_need_a_token(self, seen):
        head, worker = seen["instances"]
        assert ("IamInstanceProfile" in head, "IamInstanceProfile" in worker) == (True, False)
        assert {policy["PolicyName"] for policy in seen["policies"]} == {"AmazonEC2FullAccess", "AmazonS3FullAccess"}
        assert head["MetadataOptions"]["HttpTokens"] == "required"

    def test_the_head_gets_what_it_needs_to_set_up_a_worker(self, seen):
        head, worker = seen["instances"]
        assert head["KeyName"] == worker["KeyName"]
        assert {"~/ray_bootstrap_key.pem", "~/.ray/auth_token"} <= set(seen["copied"])
        assert "~/.ray/auth_token" in seen["config"]["file_mounts"]

    def test_ray_adds_no_set_up_of_its_own(self, seen, config):
        assert [seen["config"][f"{node}_setup_commands"] for node in ("head", "worker")] == [
            config["setup_commands"]
        ] * 2

    def test_ray_down_leaves_no_machine_and_no_disk(self, seen):
        assert [each["State"]["Name"] for each in seen["left"]["instances"]] == ["terminated"] * 2
        assert ([disk["Size"] for disk in seen["volumes"]], seen["left"]["volumes"]) == ([150, 150], [])
