"""`python -m gdfm.training` is `gdfm train` for a host without the data libraries."""

import argparse
import sys

from gdfm.data_contracts.support.command import add_command, run_command
from gdfm.training.cli import train_command
from gdfm.training.options import Train

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m gdfm.training", description=Train.__doc__)
    add_command(parser, Train, train_command)
    sys.exit(run_command(parser, None))
