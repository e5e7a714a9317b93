# An AWS cluster for Spantune: a CPU head, and spot GPU workers that scale to zero. See docs/guides/cluster.md.
# Before `ray up ray_cluster.yaml`, fill in the two values marked CHANGE.
cluster_name: spantune
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a,us-west-2b,us-west-2c
  cache_stopped_nodes: false  # spot machines cannot be stopped
  # Ray gives this group two rules: SSH from anywhere, and all traffic among its own members.
  security_group:
    GroupName: spantune

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # the driver and MLflow run here, and no trial
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image ami-CHANGE  # Ubuntu 24.04 with NVIDIA's driver 580 or later, in this region
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          # Left to the image, the disk of every worker that has come and gone might stay, and be billed.
          Ebs: {VolumeSize: 150, VolumeType: gp3, DeleteOnTermination: true}
      MetadataOptions: {HttpTokens: required}  # Ray gives the head a role with full access to EC2 and S3.
  gpu_worker:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g6.xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}

file_mounts:
  # Not the whole checkout: Ray reads every file of a mount, the excluded ones too.
  ~/spantune/pipeline: ./pipeline
  ~/spantune/search_spaces: ./search_spaces
  ~/spantune/spantune: ./spantune
  ~/spantune/trainables: ./trainables
  ~/spantune/pyproject.toml: ./pyproject.toml
  ~/spantune/constraints.txt: ./constraints.txt
  ~/spantune/README.md: ./README.md
rsync_exclude: ["**/__pycache__"]

setup_commands:
  # A new machine runs apt by itself, and `update` cannot be told to wait for its lock.
  - for try in $(seq 30); do sudo apt-get update && exit; sleep 10; done; exit 1
  - >-
    sudo DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600
    install -y nfs-common python3-venv python3-dev build-essential
  # An EFS file system with a mount target in each zone above, open on port 2049 to the VPC's addresses.
  - >-
    sudo mkdir -p /mnt/spantune &&
    (mountpoint -q /mnt/spantune ||
    sudo mount -t nfs4 -o nfsvers=4.1,hard,noresvport fs-CHANGE.efs.us-west-2.amazonaws.com:/ /mnt/spantune) &&
    sudo chown ubuntu /mnt/spantune
  - python3 -m venv ~/venv
  - cd ~/spantune && ~/venv/bin/pip install --constraint constraints.txt ".[cluster]" boto3
  - >-
    grep -q SPANTUNE_STORAGE ~/.bashrc ||
    echo 'export PATH=~/venv/bin:$PATH SPANTUNE_HOME=~/spantune-runs SPANTUNE_STORAGE=/mnt/spantune/storage
    MLFLOW_TRACKING_URI=http://127.0.0.1:5000 MLFLOW_DISABLE_TELEMETRY=true RAY_AUTH_MODE=token' >> ~/.bashrc
head_setup_commands: []  # Ray's default installs boto3 without our constraints.

head_start_ray_commands:
  # Only the driver writes to MLflow, so loopback is enough. An SSH tunnel reaches its UI.
  - >-
    mkdir -p ~/mlflow && (curl -sf http://127.0.0.1:5000/health ||
    (MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false setsid nohup mlflow server --host 127.0.0.1 --port 5000 --workers 2
    --backend-store-uri sqlite:///$HOME/mlflow/mlflow.db --artifacts-destination /mnt/spantune/mlflow-artifacts
    > ~/mlflow/server.log 2>&1 < /dev/null & sleep 1))
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
