"""`python -m neurometa`."""

import sys

from neurometa.cli import main

if __name__ == "__main__":
    sys.exit(main())
