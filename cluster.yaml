# A small head, and GPU workers that come and go with demand. docs/clusters.md is the guide, and
# says how to check the quotas for GPUs, which are zero in a new account.
# Fill in ImageId below. Then run `ray up cluster.yaml` from this folder, which is copied to every
# node and installed there. The launcher must be Ray 2.61, which constraints.txt gives the nodes.
cluster_name: explorer
max_workers: 16
upscaling_speed: 16
idle_timeout_minutes: 2
# `ray up` copies your ~/.ray/auth_token to the nodes, and makes one if you have none.
auth_mode: token

# Ray's own security group admits SSH from outside, and nothing else.
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # With no CPU to offer, the head runs the driver and no trials.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      # Ray's default image is an Ubuntu 18.04, on which torch cannot be installed. Use AWS's Deep
      # Learning Base GPU AMI for Ubuntu 24.04. This prints its current id in your region:
      #   aws ssm get-parameter --region us-west-2 --query Parameter.Value --output text --name \
      #     /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      ImageId: &image PUT-THE-IMAGE-ID-HERE
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 256}}
  # The first two GPUs are on demand, so that a sweep advances even where AWS gives no spot
  # machines. Ray does not turn to another type when one is refused.
  gpu:
    priority: 1
    min_workers: 0
    max_workers: 2
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g6.xlarge
      ImageId: *image
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 256}}
  spot_gpu:
    min_workers: 0
    max_workers: 14
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g6.xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 256}}

file_mounts:
  ~/explorer: .
rsync_exclude: ["**/.git", "**/.venv", "**/__pycache__", "**/runs"]
rsync_filter: [.gitignore]

# Ray's default commands would install a nightly Ray. The store is on S3, which the head may
# write through the role that Ray gives it. Workers never touch the store.
# A later `ray up` runs these commands again, and installs the folder as it is then.
setup_commands:
  # Triton needs a C compiler and Python.h. Just after a boot, the image's updates may hold apt.
  - >-
    until sudo apt-get update -qq && sudo DEBIAN_FRONTEND=noninteractive apt-get install -y -qq
    gcc libc6-dev python3-dev python3-venv; do test $SECONDS -lt 600 || exit 1; sleep 5; done
  - test -x ~/venv/bin/pip || python3 -m venv ~/venv
  - ~/venv/bin/pip install --constraint ~/explorer/constraints.txt uv
  - >-
    ~/venv/bin/uv pip install --python ~/venv --constraint ~/explorer/constraints.txt
    --reinstall-package explorer ~/explorer 'ray[default]' boto3
  - grep -q venv/bin ~/.bashrc || echo 'export PATH="$HOME/venv/bin:$PATH"' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --object-manager-port=8076
    --autoscaling-config=~/ray_bootstrap_config.yaml --dashboard-host=127.0.0.1
    --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
