from pathlib import Path

import click

from dra_store.cli.options import output_option
from dra_store.cli.output import NEGATIVE_ANSWER, Output, Row, print_structured, print_table, say
from dra_store.core.describe import describe_sizing
from dra_store.kubelet.checkpoint import Checkpoint, CheckpointError
from dra_store.kubelet.read import read_checkpoint


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@output_option
@click.pass_context
def command(context: click.Context, file: Path, output: Output) -> None:
    """Say what one of kubelet's state files holds, and whether it is sound.

    Exits 1 if the file is damaged, is of a release that cannot be read, or would not be loaded by kubelet.
    """
    try:
        checkpoint = read_checkpoint(file)
    except CheckpointError as error:
        if output == "table":
            say(str(error))
        else:
            print_structured({"file": str(file), "verdict": error.problem, "cause": error.cause}, output)
        context.exit(NEGATIVE_ANSWER)
    if output == "table":
        _print_summary(file, checkpoint)
    else:
        print_structured(_structured(file, checkpoint), output)
    context.exit(NEGATIVE_ANSWER if checkpoint.kubelet_would_refuse else 0)


def _releases(checkpoint: Checkpoint) -> list[str]:
    first, last = checkpoint.releases
    return [f"1.{minor}" for minor in range(first, last + 1)]


def _kind(checkpoint: Checkpoint) -> str:
    return checkpoint.kind if checkpoint.kind_is_certain else "allocated or actuated"


def _structured(file: Path, checkpoint: Checkpoint) -> dict[str, object]:
    return {
        "file": str(file),
        "verdict": "unloadable" if checkpoint.kubelet_would_refuse else "sound",
        "cause": checkpoint.kubelet_would_refuse,
        "kind": _kind(checkpoint),
        "format": checkpoint.format,
        "releases": _releases(checkpoint),
        "checksum_verified": checkpoint.verified,
        "claims": checkpoint.claims,
        "pods": checkpoint.pods,
        "resizes": checkpoint.resizes or {},
        "health": checkpoint.health,
    }


def _print_summary(file: Path, checkpoint: Checkpoint) -> None:
    verdict = "sound, checksum verified" if checkpoint.verified else "sound as far as can be told without a checksum"
    if checkpoint.kubelet_would_refuse:
        verdict = f"readable, but kubelet would not load it: {checkpoint.kubelet_would_refuse}"
    say(f"File:      {file}")
    say(f"Kind:      {_kind(checkpoint)}")
    say(f"Format:    {checkpoint.format}")
    say(f"Releases:  {', '.join(_releases(checkpoint))}")
    say(f"Verdict:   {verdict}")
    say()
    columns, rows = _contents(checkpoint)
    if rows:
        print_table(columns, rows)
    else:
        say("It lists nothing.")


def _contents(checkpoint: Checkpoint) -> tuple[tuple[str, ...], list[Row]]:
    if checkpoint.kind == "dra":
        return ("CLAIM", "UID", "DRIVER", "DEVICES", "POD-UIDS"), [
            (info.claim, info.claim.uid, driver, [each.identity(driver).name for each in devices or ()], info.pod_uids)
            for info in checkpoint.claims
            for driver, devices in (info.drivers or {"": None}).items()
        ]
    if checkpoint.kind == "health":
        return ("DEVICE", "HEALTH", "MESSAGE"), [(each.device, each.health, each.message) for each in checkpoint.health]
    resizes = checkpoint.resizes or {}
    return ("POD-UID", "RESIZE", "RESOURCES"), [
        (uid, resizes[uid].status if uid in resizes else None, describe_sizing(sizing))
        for uid, sizing in checkpoint.pods.items()
    ]
