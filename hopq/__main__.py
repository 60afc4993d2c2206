"""The `hopq` command."""

import gc

from hopq import siblings


def main() -> None:
    # Imports and large jobs make many objects and no garbage, so looking for it is time lost.
    gc.set_threshold(50_000, 20, 20)
    siblings.pin()
    from hopq.cli.main import run

    try:
        run()
    finally:
        gc.freeze()  # or Python would look once more on its way out


if __name__ == "__main__":
    main()
