"""`alexnet report`"""

import argparse
import logging
from collections.abc import Iterator

import matplotlib
import numpy as np

from alexnet_jax.data.sources.opening import open_dataset
from alexnet_jax.errors import UserError
from alexnet_jax.figures import of_data, of_run, of_scores, page, preferred
from alexnet_jax.inference.choosing import choose
from alexnet_jax.inference.ensemble import Ensemble
from alexnet_jax.inference.net import Net, load
from alexnet_jax.locations import Location, absolute
from alexnet_jax.run.metrics import read_metrics
from alexnet_jax.run.weights import locate

_log = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> int:
    out, folder = args.out, locate(args.checkpoint)[0]
    page.earlier_pictures(out)  # To refuse someone else's folder before the work, not after.
    net = load(args.checkpoint, args.step, args.precision)
    architecture = net.description.architecture
    summary = (
        f"The {architecture.name} net at step {net.step:,}: "
        f"{len(net.classes):,} classes, {architecture.parameter_count:,} parameters."
    )
    with matplotlib.rc_context(page.STYLE):
        sections = list(_sections(net, folder, args.data))
        out.mkdir(parents=True, exist_ok=True)
        page.write_page(out, f"AlexNet: {absolute(folder).name}", summary, sections)
    _log.info("Open %s in a browser.", out / page.PAGE)
    return 0


def _sections(net: Net, folder: Location, data: str | None) -> Iterator[page.Section | page.Table]:
    architecture = net.description.architecture
    if data is not None:
        yield from _of_data(net, data)
    if rows := read_metrics(folder):
        yield of_run.curves(rows, len(net.classes))
    yield of_run.kernels(architecture, np.asarray(net.params[architecture.convs[0].name]["kernel"]))
    yield of_run.split(architecture)


def _of_data(net: Net, data: str) -> Iterator[page.Section | page.Table]:
    framing, names = net.description.preprocessing.framing, of_data.class_names(net)
    dataset = open_dataset(data, framing.size)
    split, unseen, account = choose(dataset, [net.description])
    if not (found := Ensemble([net]).evaluate(unseen)).images:
        raise UserError(f"cannot read {found.problems[0]}")
    yield of_scores.per_class(found, names, account)
    yield of_scores.confusion(found, names)
    worst = (order := of_scores.worst_first(found))[: of_data.PHOTOS]
    photos = unseen.load(worst, framing)
    yield of_data.mistakes(net, photos, ["/".join(unseen.name(i).split("/")[-2:]) for i in worst])
    if split != "all" and dataset.given.train:
        yield of_data.neighbours(net, photos, choose(dataset, [net.description], "train").examples)
    yield of_scores.thresholds(found, net.description.temperature)
    if net.description.config:
        yield of_data.augmentation(net, unseen.load(order[-1:], framing).images[0])
    yield from preferred.sections(net, unseen)
