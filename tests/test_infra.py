"""The manifests under infra/, against their schemas."""

import json
import os
from importlib.resources import files
from pathlib import Path

import jsonschema_rs
import kubernetes_validate
import pytest
from ruamel.yaml import YAML

INFRA = Path(__file__).parents[1] / "infra"


def documents(path):
    return list(YAML(typ="safe").load_all(path))


MANIFESTS = [document for path in sorted(INFRA.glob("*/*.yaml")) for document in documents(path)]
KUBERAY = [manifest for manifest in MANIFESTS if manifest["apiVersion"] == "ray.io/v1"]


def kubernetes_objects():
    yield from (manifest for manifest in MANIFESTS if manifest not in KUBERAY)
    cluster = next(manifest["spec"] for manifest in KUBERAY if manifest["kind"] == "RayCluster")
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        yield {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}, **group["template"]}


@pytest.mark.parametrize("manifest", list(kubernetes_objects()), ids=lambda manifest: manifest["kind"])
def test_kubernetes_objects_and_pod_templates_are_valid(manifest):
    assert kubernetes_validate.validate(manifest, "1.34", strict=True)


def closed(schema):
    """As the API server does, refuse fields that the definition does not name."""
    if not isinstance(schema, dict):
        return schema
    extra = {"additionalProperties": False} if "properties" in schema and "type" in schema else {}
    return extra | {key: closed(value) for key, value in schema.items()}


@pytest.mark.skipif("KUBERAY_SOURCE" not in os.environ, reason="KubeRay's definitions are in no package")
@pytest.mark.parametrize("manifest", KUBERAY, ids=lambda manifest: manifest["kind"])
def test_kuberay_objects_fit_their_definitions(manifest):
    name = f"ray-operator/config/crd/bases/ray.io_{manifest['kind'].lower()}s.yaml"
    versions = documents(Path(os.environ["KUBERAY_SOURCE"], name))[0]["spec"]["versions"]
    schema = next(version["schema"]["openAPIV3Schema"] for version in versions if version["name"] == "v1")
    validator = jsonschema_rs.Draft4Validator(closed(schema))
    validator.validate(manifest)
    assert not validator.is_valid(manifest | {"spec": manifest["spec"] | {"misspelt": 1}})


def test_the_ssh_cluster_fits_rays_schema():
    schema = json.loads((files("ray") / "autoscaler/ray-schema.json").read_text())
    errors = jsonschema_rs.validator_for(schema, offline=True).iter_errors(documents(INFRA / "ssh-cluster.yaml")[0])
    assert [error.message for error in errors] == []
