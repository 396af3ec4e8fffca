"""A DRA driver for gpu.example.com that keeps no state of its own.

    python driver.py --store SOCKET --kubelet-dir DIR

Its GPUs are imaginary: preparing one writes a CDI spec that sets a variable in the container. It reads
allocations through KUBECONFIG, and leaves publishing ResourceSlices to you.
"""

import argparse
import asyncio
import json
import logging
import signal
from pathlib import Path

from lightkube import ApiError, AsyncClient
from lightkube.generic_resource import create_namespaced_resource
from msgspec.structs import replace

from dra_store.client import Attempt, Client, Device, HeldClaim, Ref
from dra_store.client.kit import serving

CLAIMS = [
    create_namespaced_resource("resource.k8s.io", version, "ResourceClaim", "resourceclaims")
    for version in ("v1", "v1beta1")
]


class GpuDriver:
    name = "gpu.example.com"

    def __init__(self, cdi_dir: Path) -> None:
        self.cdi_dir = cdi_dir
        self.api = AsyncClient()

    def spec_path(self, uid: str) -> Path:
        return self.cdi_dir / f"{self.name}-{uid}.json"

    async def held_claims(self) -> list[HeldClaim]:
        """A real driver would ask its hardware. They count as unfinished, so each is set up anew when asked for."""
        held = []
        for path in self.cdi_dir.glob(self.spec_path("*").name):
            places = [each["annotations"] for each in json.loads(path.read_text())["devices"]]
            uid = path.stem.removeprefix(f"{self.name}-")
            held.append(
                HeldClaim(Ref(uid), tuple(Device(each["pool"], each["name"]) for each in places), unfinished=True)
            )
        return held

    async def allocated_devices(self, claim: Ref) -> list[Device]:
        try:
            found = await self.api.get(CLAIMS[0], claim.name, namespace=claim.namespace)
        except ApiError:  # Before 1.34.
            found = await self.api.get(CLAIMS[1], claim.name, namespace=claim.namespace)
        if found["metadata"]["uid"] != claim.uid:
            raise LookupError(f"claim {claim} has been replaced")
        return [
            Device(
                each["pool"],
                each["device"],
                share_id=each.get("shareID", ""),
                requests=(each["request"],),
                admin_access=each.get("adminAccess", False),
            )
            for each in found["status"]["allocation"]["devices"]["results"]
            if each["driver"] == self.name
        ]

    async def prepare(self, attempt: Attempt) -> None:
        await attempt.note("writing the CDI spec")
        kind, entries, devices = f"{self.name}/gpu", [], []
        for number, device in enumerate(attempt.devices):
            name = f"{attempt.claim.uid}-{number}"
            variable = f"{device.name.upper().replace('-', '_')}={device.pool}"
            place = {"pool": device.pool, "name": device.name}
            entries.append({"name": name, "annotations": place, "containerEdits": {"env": [variable]}})
            devices.append(replace(device, cdi_ids=(f"{kind}={name}",)))
        draft = self.spec_path(attempt.claim.uid).with_suffix(".draft")
        draft.write_text(json.dumps({"cdiVersion": "0.6.0", "kind": kind, "devices": entries}))
        draft.replace(self.spec_path(attempt.claim.uid))
        attempt.devices = tuple(devices)

    async def unprepare(self, attempt: Attempt) -> None:
        self.spec_path(attempt.claim.uid).unlink(missing_ok=True)


async def run(driver: GpuDriver, store_socket: Path, kubelet_dir: Path) -> None:
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    async with Client(store_socket) as store, serving(driver, store, kubelet_dir):
        await stopping.wait()


def main(driver_class: type[GpuDriver] = GpuDriver) -> None:
    parser = argparse.ArgumentParser(description="A DRA driver that keeps its state in dra-store.")
    parser.add_argument("--store", type=Path, required=True, help="the store's socket")
    parser.add_argument("--kubelet-dir", type=Path, required=True)
    parser.add_argument("--cdi-dir", type=Path, default=Path("/var/run/cdi"))
    options = parser.parse_args()
    options.cdi_dir.mkdir(parents=True, exist_ok=True)
    logging.basicConfig(level=logging.INFO)
    asyncio.run(run(driver_class(options.cdi_dir), options.store, options.kubelet_dir))


if __name__ == "__main__":
    main()
