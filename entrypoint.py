"""The entry point of both actions."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Python runs with -I, so that a pull request's files cannot shadow modules. That also leaves
    # this directory off the path.
    sys.path.insert(0, str(Path(__file__).resolve().parent))
    from validator.action import main

    sys.exit(main())
