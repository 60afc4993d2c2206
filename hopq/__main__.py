"""The `hopq` command."""

from hopq import siblings


def main() -> None:
    siblings.pin()
    from hopq.cli.main import run

    run()


if __name__ == "__main__":
    main()
