"""`python -m gdfm.training` is `gdfm train` for a host without the data libraries."""

import argparse
import sys

from gdfm.data_contracts.support.command import run_command
from gdfm.training.cli import DESCRIPTION, add_arguments

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m gdfm.training", description=DESCRIPTION)
    add_arguments(parser)
    sys.exit(run_command(parser, None))
