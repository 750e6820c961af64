"""The command line: `python -m alexnet_jax.main` and `alexnet` are this one program."""

import importlib
import os
import sys
import traceback
from collections.abc import Sequence

from alexnet_jax.commands import arguments, process
from alexnet_jax.errors import UserError
from alexnet_jax.locations import is_loopback


def main(argv: Sequence[str] | None = None) -> int:
    args = arguments.parse(sys.argv[1:] if argv is None else argv)
    joins = bool(getattr(args, "coordinator", None) or getattr(args, "distributed", False))
    process.set_up(several_hosts=joins and not is_loopback(args.coordinator))
    try:
        # Imported only now, so that --help need not wait for JAX.
        status: int = importlib.import_module(f"alexnet_jax.commands.{args.module}").run(args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        print("error:", *str(error).splitlines(), file=sys.stderr, flush=True)
    except Exception:
        traceback.print_exc()
    if joins:
        os._exit(1)  # An orderly exit would wait for processes that are waiting for this one.
    return 1


if __name__ == "__main__":
    sys.exit(main())
