"""Every command's arguments. This imports nothing slow."""

import argparse
import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

_DATA = "class folders, a table of labels, ILSVRC-2012, prepared data, or tfds:NAME"
_CHECKPOINT = "a run folder, one RUN/checkpoints/STEP, pretrained:bvlc or pretrained:torchvision"
_OVERRIDES = "Any config field can be set as --config.FIELD=VALUE, such as --config.mesh.data=2."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see {self.prog} --help)\n")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Returns the arguments, with `module` naming the command's module."""
    argv = list(argv)
    if not argv or (argv[0].startswith("-") and argv[0] not in ("-h", "--help")):
        argv.insert(0, "train")
    overrides: dict[str, str | bool] = {}
    rest, configured = [], argv[0] in ("train", "summary")
    while argv:
        name, equals, value = (word := argv.pop(0)).partition("=")
        if configured and name.startswith("--config."):
            bare = not equals and (not argv or argv[0].startswith("--"))
            overrides[name.removeprefix("--config.")] = bare or (value if equals else argv.pop(0))
        elif configured and name.startswith("--noconfig.") and not equals:
            overrides[name.removeprefix("--noconfig.")] = False
        else:
            rest.append(word)
    return _parser().parse_args(rest, argparse.Namespace(overrides=overrides))


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def _local(text: str) -> Path:
    if re.match(r"\w[\w+.-]*://", text):  # pathlib would make a folder called "gs:".
        raise argparse.ArgumentTypeError(f"expected a local path, not {text!r}")
    return Path(text)


class _Lesion(argparse.Action):
    """Gathers every --lesion into one dict."""

    def __call__(self, parser: Any, namespace: Any, text: Any, option: Any = None) -> None:
        layer, _, spans = text.partition(":")
        namespace.lesion = namespace.lesion or {}
        for span in spans.split(","):
            ends = re.fullmatch(r" *(\d{1,6})(?:-(\d{1,6}))? *", span)
            if not (numbers := ends and range(int(ends[1]), int(ends[2] or ends[1]) + 1)):
                parser.error(f"--lesion takes a value like conv3:0-191,200, not {text!r}")
            namespace.lesion.setdefault(layer, []).extend(numbers)


def _probability(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number from 0 to 1, not {text!r}")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="alexnet",
        description="The 2012 AlexNet in JAX. With no command, it trains: "
        "alexnet --config default [--data SRC] [--workdir RUN] [--config.FIELD=VALUE ...]",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str, module: str = "") -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(module=module or name)
        return sub

    def configured(sub: argparse.ArgumentParser) -> None:
        sub.add_argument(
            "--config", default="default", help="a preset's name, or FILE.py[:ARGUMENT]"
        )
        sub.epilog = _OVERRIDES

    def restoring(sub: argparse.ArgumentParser, several: bool = False, runs: bool = True) -> None:
        text = _CHECKPOINT + "; repeat it for an ensemble" * several
        action = "append" if several else "store"
        sub.add_argument("--checkpoint", required=True, action=action, metavar="RUN", help=text)
        sub.add_argument(
            "--latest",
            dest="step",
            action="store_const",
            const="latest",
            default="best",
            help="use the latest checkpoint, not the best on validation",
        )
        if runs:
            sub.add_argument(
                "--precision",
                choices=("float32", "bfloat16"),
                default="float32",
                help="bfloat16 is quicker on hardware that has it, and less exact",
            )
        if several:
            lesioned(sub)
            sub.add_argument(
                "--ten-crop", action="store_true", help="average the paper's ten crops"
            )
            sub.add_argument("--json", action="store_true", help="print JSON")

    def lesioned(sub: argparse.ArgumentParser) -> None:
        text = (
            "zero channels or units, as in conv3:0-191,200, or all of tower:1; repeat it for more"
        )
        sub.add_argument("--lesion", action=_Lesion, metavar="LAYER:NUMBERS", help=text)

    sub = command("train", "Train a net, or resume a run. Without --data, a demonstration.")
    configured(sub)
    sub.add_argument("--data", metavar="SRC", help=_DATA)
    sub.add_argument(
        "--workdir",
        metavar="RUN",
        help="a folder, or gs://BUCKET/RUN; default: runs/<data>-<config>",
    )
    sub.add_argument("--profile", action="store_true", help="trace a few steps, for XProf")
    hosts = sub.add_argument_group("several processes")
    hosts.add_argument(
        "--distributed", action="store_true", help="ask the cluster: SLURM, TPU, MPI"
    )
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="or name process 0's address")
    hosts.add_argument("--processes", type=_positive, metavar="N")
    hosts.add_argument("--process-id", type=int, metavar="I")

    sub = command("summary", "Print layers, shapes, parameters, placement and bytes exchanged.")
    configured(sub)
    sub.add_argument("--classes", type=_positive, default=1000, help="default: 1000")

    sub = command("prepare", "Resize a data set once, so that training need not wait for it.")
    sub.add_argument("--data", required=True, metavar="SRC", help=_DATA)
    sub.add_argument("--out", required=True, metavar="DIR", help="a folder, or gs://BUCKET/DIR")
    sub.add_argument("--format", choices=("raw", "jpeg"), help="default: raw up to 8 GiB")
    sub.add_argument("--size", type=_positive, default=256, help="in pixels; default: 256")
    sub.add_argument(
        "--fit", choices=("crop", "pad", "stretch"), default="crop", help="as config.input.fit"
    )

    sub = command("evaluate", "Print the error on images that the run was not trained on.")
    restoring(sub, several=True)
    sub.add_argument("--data", required=True, metavar="SRC", help=_DATA)
    sub.add_argument(
        "--split",
        choices=("train", "val", "test"),
        help="default: the data's val, else its test, else every image not trained on",
    )
    sub.add_argument(
        "--per-image", type=_local, metavar="FILE.csv", help="write each prediction to a new file"
    )

    sub = command("predict", "Name what is in images.")
    restoring(sub, several=True)
    sub.add_argument("--top", type=_positive, help="classes to print; default: 5, or 1 with --csv")
    sub.add_argument("--csv", action="store_true", help="print a table, with a row for each image")
    sub.add_argument(
        "--min-probability",
        type=_probability,
        default=0.0,
        metavar="P",
        help="leave out less likely guesses, and mark an image that has none as unsure",
    )
    sub.add_argument("images", nargs="+", metavar="IMAGE_OR_DIR")

    sub = command("explain", "Draw where in each image the net finds its class (Grad-CAM).")
    restoring(sub)
    sub.add_argument("--out", required=True, type=_local, metavar="DIR")
    sub.add_argument("--class", dest="label", help="explain this class, not the likeliest")
    sub.add_argument("images", nargs="+", metavar="IMAGE_OR_DIR")

    sub = command("features", "Write layers' activations as DIR/<layer>.npy, with DIR/paths.txt.")
    restoring(sub)
    sub.add_argument("--layers", required=True, help="such as pool1,conv3,fc7")
    sub.add_argument("--out", required=True, type=_local, metavar="DIR")
    sub.add_argument("--before-activation", action="store_true", help="read before the ReLU")
    sub.add_argument("--tower", type=int, help="keep only this tower, counted from 0")
    sub.add_argument(
        "--fit",
        choices=("crop", "pad", "stretch", "none"),
        help="how a picture becomes a square; none keeps it as it is; default: as in training",
    )
    lesioned(sub)
    sub.add_argument("--pool", choices=("mean", "max"), help="reduce over height and width")
    sub.add_argument("images", nargs="+", metavar="IMAGE_OR_DIR")

    sub = command("import", "Make a run folder from a file of weights.", "import_weights")
    source = sub.add_mutually_exclusive_group(required=True)
    source.add_argument("--onnx", type=_local, metavar="FILE", help="BVLC, CaffeNet or an export")
    source.add_argument("--torchvision", type=_local, metavar="FILE", help=".pth or .safetensors")
    source.add_argument("--safetensors", type=_local, metavar="FILE", help="from `alexnet export`")
    sub.add_argument("--out", required=True, metavar="RUN")
    sub.add_argument(
        "--classes", type=_local, metavar="FILE", help="a line for each class: LABEL, or WNID NAME"
    )

    sub = command("export", "Write a net for ONNX, safetensors or PyTorch.")
    restoring(sub, runs=False)
    sub.add_argument("--format", required=True, choices=("onnx", "safetensors", "torch"))
    sub.add_argument("--out", required=True, type=_local, metavar="FILE")

    sub = command("report", "Draw a run's figures, and one HTML page that holds them.")
    restoring(sub)
    sub.add_argument("--data", metavar="SRC", help="adds the figures that need images")
    sub.add_argument("--out", required=True, type=_local, metavar="DIR")
    return parser
