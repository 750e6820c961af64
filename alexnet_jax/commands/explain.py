"""`alexnet explain`"""

import argparse
import collections
import logging
from pathlib import Path

import matplotlib

from alexnet_jax import files
from alexnet_jax.data.preprocessing import centre_crop
from alexnet_jax.data.sources.listing import expand
from alexnet_jax.data.sources.outputs import EXPLAINED
from alexnet_jax.errors import UserError, listed
from alexnet_jax.figures.explanation import explanation
from alexnet_jax.figures.page import STYLE, shortened
from alexnet_jax.inference.grad_cam import grad_cam, over_pixels
from alexnet_jax.inference.images import decode_all
from alexnet_jax.inference.net import Net, load

_log = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> int:
    targets, status = _targets(expand(args.images), args.out), 0
    if taken := [target for target in targets if target.exists()]:
        raise UserError(f"{taken[0]} exists already: choose another folder")
    net = load(args.checkpoint, args.step, args.precision)
    about, asked = net.description, None if args.label is None else _label(net, args.label)
    args.out.mkdir(parents=True, exist_ok=True)
    for target, path in targets.items():
        framed, problems = decode_all([path], about.preprocessing.framing)
        if problems:
            _log.error("error: %s", *problems.values())
            status = 1
            continue
        (probabilities,) = net.decoded_probabilities(framed)
        label = int(probabilities.argmax()) if asked is None else asked
        name = about.names.get(net.classes[label], net.classes[label])
        title = f"{shortened(Path(path).name, 40)}: {shortened(name)}, {probabilities[label]:.0%}"
        crop = centre_crop(framed, about.architecture.crop)
        towers = grad_cam(net, about.preprocessing.normalise(crop)[0], label)
        with matplotlib.rc_context(STYLE), files.replacing(target) as partial:
            figure = explanation(crop[0], [over_pixels(net, tower) for tower in towers], title)
            figure.savefig(partial, format="png", dpi=110)
        print(target)
    return status


def _targets(paths: list[str], out: Path) -> dict[Path, str]:
    """A picture for each photo. Namesakes from several folders are numbered."""
    targets: dict[Path, str] = {}
    taken: set[str] = set()  # In lower case, which some file systems do not tell from upper.
    counts: collections.Counter[str] = collections.Counter()
    for path in paths:
        name = stem = Path(path).stem
        while name.lower() in taken:
            counts[stem] += 1
            name = f"{stem}-{counts[stem] + 1}"
        taken.add(name.lower())
        targets[out / (name + EXPLAINED)] = path
    return targets


def _label(net: Net, wanted: str) -> int:
    """By a class's label, or else by its readable name."""
    if wanted in net.classes:
        return net.classes.index(wanted)
    found = [label for label, name in net.description.names.items() if name == wanted]
    if len(found) > 1:
        raise UserError(f"{wanted!r} is the name of several classes: choose from {listed(found)}")
    if not found:
        raise UserError(f"there is no class {wanted!r}; this net has {listed(net.classes)}")
    return net.classes.index(found[0])
