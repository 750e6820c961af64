"""`alexnet [train]`"""

import argparse
import logging
import re
from pathlib import Path

from alexnet_jax.config import load_config
from alexnet_jax.errors import UserError
from alexnet_jax.parallel import hosts
from alexnet_jax.training.train import train


def run(args: argparse.Namespace) -> int:
    config = load_config(args.config, args.overrides)
    given = [value is not None for value in (args.coordinator, args.processes, args.process_id)]
    if any(given) and not all(given):
        raise UserError("--coordinator, --processes and --process-id go together")
    if args.data is None:
        if args.coordinator or args.distributed:
            raise UserError("training in several processes needs --data")
        from alexnet_jax.commands.demonstration import demonstrate

        return demonstrate(args)
    if args.coordinator or args.distributed:
        hosts.join(args.coordinator, args.processes, args.process_id)
        for handler in logging.getLogger("alexnet_jax").handlers:  # The lead speaks for all.
            handler.addFilter(lambda record: record.levelno >= logging.WARNING or hosts.is_lead())
    name = Path(args.data.removeprefix("tfds:")).resolve().name
    file, _, argument = args.config.partition(".py:")
    parts = name, Path(file).name.removesuffix(".py"), re.sub(r"[^\w.=,-]", "_", argument)
    workdir = args.workdir or Path("runs", "-".join(parts).removesuffix("-"))
    train(config, args.data, workdir, profile=args.profile)
    return 0
