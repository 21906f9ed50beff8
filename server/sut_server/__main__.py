import sys


def main() -> None:
    try:
        # The import is inside the `try`, so that Ctrl-C prints no traceback while it runs.
        from sut_server.cli import main as cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
