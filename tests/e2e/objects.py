"""Kubernetes objects for the lab's node, at the resource.k8s.io version that a release serves."""

NODE = "lab-node"
GPU = "gpu.example.com"
NIC = "nic.example.com"


def container(name="main", *, claims=(), requests=None, limits=None, **fields):
    resources = {"requests": requests, "limits": limits, "claims": [{"name": claim} for claim in claims]}
    return {
        "name": name,
        "image": "localhost/busybox:lab",
        "imagePullPolicy": "Never",
        "resources": {key: value for key, value in resources.items() if value},
        **fields,
    }


def pod(name, *, claims=(), containers=None, **spec):
    """By default one container uses all of `claims`. The pod knows the claim `x` as `use-x`."""
    uses = [{"name": f"use-{claim}", "resourceClaimName": claim} for claim in claims]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {
            "terminationGracePeriodSeconds": 1,
            "resourceClaims": uses,
            "containers": containers or [container(claims=[use["name"] for use in uses])],
            **spec,
        },
    }


class ResourceApi:
    def __init__(self, minor):
        self.version = {31: "v1alpha3", 32: "v1beta1", 33: "v1beta1"}.get(minor, "v1")

    def device_class(self, driver):
        selector = {"cel": {"expression": f'device.driver == "{driver}"'}}
        return self._object("DeviceClass", driver, selectors=[selector])

    def slice(self, driver, count):
        """The devices of gpu.example.com are gpu-0, gpu-1 and so on, each with an `index` and a `uuid`."""
        prefix = _prefix(driver)
        devices = []
        for index in range(count):
            body = {"attributes": {"index": {"int": index}, "uuid": {"string": f"{prefix.upper()}-{index:04}"}}}
            devices.append({"name": f"{prefix}-{index}", **(body if self.version == "v1" else {"basic": body})})
        pool = {"name": NODE, "generation": 1, "resourceSliceCount": 1}
        name = f"{NODE}-{prefix}"
        return self._object("ResourceSlice", name, driver=driver, nodeName=NODE, pool=pool, devices=devices)

    def claim(self, name, counts=None):
        """`counts` says how many devices to ask of each driver; by default one GPU."""
        requests = []
        for driver, count in (counts or {GPU: 1}).items():
            body = {"deviceClassName": driver, "allocationMode": "ExactCount", "count": count}
            requests.append({"name": _prefix(driver), **({"exactly": body} if self.version == "v1" else body)})
        return self._object("ResourceClaim", name, devices={"requests": requests})

    def _object(self, kind, name, **spec):
        api_version = f"resource.k8s.io/{self.version}"
        return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _prefix(driver):
    return driver.partition(".")[0]
