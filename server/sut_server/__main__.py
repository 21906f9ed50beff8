import contextlib
import gc
import signal
import sys

from sut_server.engine_process.process import EngineProcess


def main() -> None:
    engine = None
    try:
        if sys.argv[1:2] == ["serve"]:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until there is work to drain
            # The engine's process imports torch while this one imports the rest.
            with contextlib.suppress(OSError):  # The command tries again, and reports the cause.
                engine = EngineProcess()
        gc.disable()  # Collections would only slow the imports.
        # The import is inside the `try`, so that Ctrl-C prints no traceback while it runs.
        from sut_server.cli import main as cli

        gc.freeze()
        gc.enable()
        cli.main(engine)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        if engine is not None:
            engine.kill()


if __name__ == "__main__":
    main()
