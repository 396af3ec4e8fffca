import click

from dra_store.cli.options import Target, at_option, output_option, target_options
from dra_store.cli.output import Output, Row, print_view
from dra_store.cli.picking import picked
from dra_store.core.selection import DeviceFilter, select_devices
from dra_store.core.views import DeviceView
from dra_store.log.moments import At

_COLUMNS = ("DRIVER", "POOL", "NAME", "HEALTH", "HELD-BY", "HARDWARE-IDS")


@click.command()
@click.argument("names", nargs=-1, metavar="[DEVICE]...")
@target_options
@at_option
@output_option
@click.option("--driver", default="", help="Only devices of this driver.")
@click.option("--held/--free", default=None, help="Only devices that a claim holds, or that none does.")
def command(names: tuple[str, ...], target: Target, at: At, output: Output, driver: str, held: bool | None) -> None:
    """List the node's devices, with their holders and health."""
    reading = target.read(at)
    ids = picked(reading.state, "device", names)
    found = select_devices(reading.state, DeviceFilter(driver=driver, held=held))
    devices = [device for device in found if ids is None or str(device.id) in ids]
    print_view(reading, output, devices, _COLUMNS, map(_row, devices), "devices")


def _row(device: DeviceView) -> Row:
    holders = [f"{holder.claim}(admin)" if holder.admin_access else holder.claim for holder in device.holders]
    return device.driver, device.pool, device.name, device.health, holders, device.hardware_ids
