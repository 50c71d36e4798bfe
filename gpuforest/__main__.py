"""Try gpuforest, run a scikit-learn script on it, or find out why it does not use the GPU."""

import argparse
import os
import sys

from gpuforest._backends import DeviceError, get_backend
from gpuforest._commands.demo import demo
from gpuforest._commands.doctor import doctor
from gpuforest._commands.run import run


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m gpuforest", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    demo_parser = commands.add_parser(
        "demo", help="fit real and generated data beside scikit-learn"
    )
    demo_parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    demo_parser.add_argument("--rows", type=int, help="of generated data (default: by device)")
    demo_parser.add_argument("--trees", type=int, default=100, help="in each forest (default: 100)")
    commands.add_parser("doctor", help="check the GPU, driver and CuPy, and name the fix")
    run_parser = commands.add_parser(
        "run", help="run a script with gpuforest's forests in the place of scikit-learn's"
    )
    # With one positional argument for both, argparse leaves a "--" among the script's.
    run_parser.add_argument("script", nargs=argparse.PARSER, help="a file, then its arguments")
    options = parser.parse_args(arguments)
    if options.command == "run":
        script, *script_arguments = options.script
        if not os.path.exists(script):
            run_parser.error(f"there is no file {script!r}")
        run(script, script_arguments)
        return 0
    if options.command == "doctor":
        return 0 if doctor() else 1
    if options.trees < 1 or (options.rows is not None and options.rows < 1):
        demo_parser.error("--rows and --trees must be at least 1")
    try:
        device = get_backend(options.device).name
    except (DeviceError, ValueError) as error:
        demo_parser.error(str(error))
    demo(device, options.rows, options.trees)
    return 0


if __name__ == "__main__":
    sys.exit(main())
