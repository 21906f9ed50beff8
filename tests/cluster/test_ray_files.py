"""The two Ray Serve files, read as Ray reads them. Nothing is deployed here."""

from pathlib import Path

import yaml
from ray.serve.schema import ServeDeploySchema

from sut_server.settings import Settings

DEPLOY = Path(__file__).parents[2] / "deploy"


def read(name):
    return ServeDeploySchema.model_validate(yaml.safe_load((DEPLOY / name).read_text()))


def test_only_the_clusters_file_can_be_called_from_elsewhere_and_it_asks_for_keys():
    local, cluster = read("ray-serve.yaml"), read("ray-serve-cluster.yaml")
    assert (local.http_options.host, cluster.http_options.host) == ("127.0.0.1", "0.0.0.0")
    assert Settings.from_options(cluster.applications[0].args).api_keys_file


def test_the_clusters_file_is_otherwise_the_one_that_is_deployed_in_a_test():
    local, cluster = (
        read(n).model_dump(exclude_unset=True) for n in ("ray-serve.yaml", "ray-serve-cluster.yaml")
    )
    cluster["http_options"]["host"] = local["http_options"]["host"]
    del cluster["applications"][0]["args"]["api_keys_file"]
    assert cluster == local
