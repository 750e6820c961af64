"""Making sure that training writes only over what is its own."""

from alexnet_jax.errors import UserError
from alexnet_jax.locations import Location
from alexnet_jax.run import checkpoints, description, history, metrics


def check_workdir(run: Location) -> None:
    """Refuses a folder in which training would destroy something. It writes nothing."""
    if run.exists() and not run.is_dir():
        raise UserError(f"{run} is a file: the workdir must be a folder")
    if not description.is_run(run):
        for name in (description.FILE, metrics.FILE, history.FILE, checkpoints.FOLDER):
            if (run / name).exists():
                raise UserError(
                    f"{run} is not a run folder, but has its own {name}: use another workdir"
                )
    elif not (run / checkpoints.FOLDER).is_dir() and metrics.read_metrics(run):
        raise UserError(
            f"cannot resume {run}: its {checkpoints.FOLDER} folder is gone; "
            "put it back, or use another workdir"
        )
