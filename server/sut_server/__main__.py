import sys


def main() -> None:
    try:
        from sut_server.cli import (
            main as cli,  # here, so that Ctrl-C during the imports is quiet too
        )

        cli.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
