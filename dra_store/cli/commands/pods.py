from collections.abc import Iterator

import click

from dra_store.cli.options import Target, at_option, output_option, target_options
from dra_store.cli.output import Output, Row, print_view
from dra_store.cli.picking import picked
from dra_store.core.describe import describe_resources
from dra_store.core.selection import PodFilter, select_pods
from dra_store.core.views import PodView
from dra_store.log.moments import At
from dra_store.model.sizing import Resources, Sizing

_COLUMNS = ("NAMESPACE", "NAME", "STATUS", "CONTAINER", "DESIRED", "ALLOCATED", "ACTUATED", "RESIZE")
_POD_LEVEL = "(pod)"


@click.command()
@click.argument("names", nargs=-1, metavar="[POD]...")
@target_options
@at_option
@output_option
@click.option("-n", "--namespace", default="", help="Only pods in this namespace.")
@click.option("--resizing", is_flag=True, help="Only pods with an unfinished resize.")
def command(names: tuple[str, ...], target: Target, at: At, output: Output, namespace: str, resizing: bool) -> None:
    """List the pods' desired, allocated and actuated resources.

    In the table, memory=64Mi/128Mi is a request and its limit.
    """
    reading = target.read(at)
    uids = picked(reading.state, "pod", names)
    found = select_pods(reading.state, PodFilter(namespace=namespace, resizing=resizing))
    pods = sorted((pod for pod in found if uids is None or pod.uid in uids), key=lambda pod: (pod.namespace, pod.name))
    print_view(reading, output, pods, _COLUMNS, (row for pod in pods for row in _rows(pod)), "pods")


def _parts(sizing: Sizing | None) -> dict[str, Resources]:
    if sizing is None:
        return {}
    return sizing.containers | ({_POD_LEVEL: sizing.pod_level} if sizing.pod_level else {})


def _rows(pod: PodView) -> Iterator[Row]:
    stages = [_parts(sizing) for sizing in (pod.desired, pod.allocated, pod.actuated)]
    status = "Deleted" if pod.gone else pod.phase
    for container in dict.fromkeys(name for stage in stages for name in stage) or [""]:
        sizes = [describe_resources(stage[container]) if container in stage else None for stage in stages]
        yield pod.namespace, pod.name or pod.uid, status, container, *sizes, pod.resize_status
