"""A cloud for Ray's real autoscaler, which has a head and refuses to launch anything else."""

from ray.autoscaler.node_launch_exception import NodeLaunchException
from ray.autoscaler.node_provider import NodeProvider

HEAD_TAGS = {"ray-node-type": "head", "ray-user-node-type": "head", "ray-node-status": "up-to-date"}


class RefusingCloud(NodeProvider):
    """It answers as EC2 does for an account whose quotas are zero."""

    def non_terminated_nodes(self, tag_filters):
        return ["head"] * (tag_filters.items() <= HEAD_TAGS.items())

    def is_running(self, node_id):
        return True

    def is_terminated(self, node_id):
        return False

    def node_tags(self, node_id):
        return HEAD_TAGS

    def internal_ip(self, node_id):
        return self.provider_config["head_ip"]

    external_ip = internal_ip

    def create_node(self, node_config, tags, count):
        if "InstanceMarketOptions" in node_config:
            code, text = "MaxSpotInstanceCountExceeded", "Max spot instance count exceeded"
        else:
            code, text = "VcpuLimitExceeded", "Your current vCPU limit of 0 allows no more"
        raise NodeLaunchException(code, text, None)
