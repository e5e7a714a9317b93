"""Takes a cluster file through `ray up`, one worker and `ray down`, against moto on loopback. It runs as a script.

moto gives its machines addresses that look real, so SSH and rsync are replaced. A connection or a lookup
beyond loopback, or the start of any program, ends this process before it happens.
"""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import yaml

from pipeline.execution.embedded_ray import ENVIRONMENT
from tests.support.helpers import ROOT, finish, start

LOOPBACK = "127.0.0.1"
PROGRAMS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")


def launch_on_mock(home):
    """Returns what AWS held and what Ray sent to the machines, for ray_cluster.yaml with its image filled in."""
    env = {"HOME": str(home), "TMPDIR": str(home), "NO_PROXY": "*", "no_proxy": "*"}
    finish(start(module=__name__, cwd=ROOT, env=ENVIRONMENT | env | {"MOTO_IAM_LOAD_MANAGED_POLICIES": "true"}))
    return json.loads((home / "seen.json").read_text())


def stay_on_loopback(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto"):
        escapes = arguments[1][0] not in (LOOPBACK, "::1")
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        escapes = arguments[0] != LOOPBACK
    else:
        escapes = event in PROGRAMS
    if escapes:  # Ray and boto would swallow an exception.
        print(f"refused: {event} {arguments[:2]}", file=sys.stderr, flush=True)
        os._exit(1)


def _launch(home):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]  # A developer's own keys, profile or endpoint must play no part.
    os.environ.update(AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy", AWS_EC2_METADATA_DISABLED="true")
    sys.addaudithook(stay_on_loopback)
    import boto3
    from moto.server import ThreadedMotoServer
    from ray.autoscaler import sdk
    from ray.autoscaler._private.command_runner import SSHCommandRunner
    from ray.autoscaler._private.providers import _get_node_provider
    from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig

    server = ThreadedMotoServer(LOOPBACK, 0, verbose=False)
    server.start()
    os.environ["AWS_ENDPOINT_URL"] = f"http://{LOOPBACK}:{server.get_host_and_port()[1]}"
    text = (ROOT / "ray_cluster.yaml").read_text()
    ec2, iam = (boto3.client(name, yaml.safe_load(text)["provider"]["region"]) for name in ("ec2", "iam"))
    file = home / "cluster.yaml"
    file.write_text(text.replace("ami-CHANGE", ec2.describe_images()["Images"][0]["ImageId"]))
    seen = {"copied": []}

    def copy(_runner, source, target, options=None):
        seen["copied"].append(target)
        if target == "~/ray_bootstrap_config.yaml":
            seen["config"] = json.loads(Path(source).read_text())

    def instances():
        return [each for group in ec2.describe_instances()["Reservations"] for each in group["Instances"]]

    with (
        mock.patch.multiple(SSHCommandRunner, run=mock.DEFAULT, run_rsync_up=copy),
        mock.patch("ray.autoscaler._private.aws.config.time"),  # It waits half a minute for IAM.
        mock.patch("ray.autoscaler._private.commands.POLL_INTERVAL", 0),
    ):
        sdk.create_or_update_cluster(str(file))
        # The head's autoscaler asks for a worker in this way, by the file that `ray up` left there.
        node = AutoscalingConfig(seen["config"], skip_content_hash=True).get_cloud_node_config("gpu_worker")
        provider = _get_node_provider(seen["config"]["provider"], seen["config"]["cluster_name"])
        provider.create_node(node, {"ray-node-type": "worker"}, 1)
        seen |= {"instances": instances(), "volumes": ec2.describe_volumes()["Volumes"]}
        seen["groups"] = ec2.describe_security_groups()["SecurityGroups"]
        seen["subnets"] = ec2.describe_subnets(SubnetIds=node["SubnetIds"])["Subnets"]
        role = iam.list_instance_profiles()["InstanceProfiles"][0]["Roles"][0]["RoleName"]
        seen["policies"] = iam.list_attached_role_policies(RoleName=role)["AttachedPolicies"]
        sdk.teardown_cluster(str(file))
    seen["left"] = {"instances": instances(), "volumes": ec2.describe_volumes()["Volumes"]}
    (home / "seen.json").write_text(json.dumps(seen, default=str))


if __name__ == "__main__":
    _launch(Path.home())
