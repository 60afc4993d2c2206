"""The script that a worker runs to start a keeper."""

import os
import sys

if __name__ == "__main__":
    # Last on the path: this may be site-packages, and nothing there may shadow the library.
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    from node_worker.keeper.server import main

    main(*sys.argv[1:])
