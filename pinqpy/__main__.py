"""The command line as a process: a quick start, and a quiet end."""

import gc
import io
import os
import signal
import sys


class _NoPandas:
    """pyarrow imports pandas if it can, which takes as long as all the rest of a small query. No command needs it."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("the pinqpy command runs without pandas", name=name)


def main() -> None:
    # There is nothing to undo yet, and an extension that is being imported turns KeyboardInterrupt into other errors.
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    if callable(on_ctrl_c):  # a job in the background ignores it
        signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    sys.meta_path.insert(0, _NoPandas())
    gc.disable()  # modules are never garbage, and searching them for some took a quarter of a small query's time
    from pinqpy.cli.main import named, run
    from pinqpy.spelling import SPELT

    named(sys.argv[1:])  # imports it
    gc.freeze()
    gc.set_threshold(50_000)  # sqlglot is still to come
    gc.enable()
    signal.signal(signal.SIGINT, on_ctrl_c)
    for stream, errors in (sys.stdout, SPELT), (sys.stderr, SPELT), (sys.stdin, "backslashreplace"):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=errors)  # a paid answer is not lost for want of a ±
    status = run(sys.argv[1:])
    if status:  # or Python would try once more to write what could not be written, and complain
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    gc.freeze()  # Python would search again on its way out
    sys.exit(status)


if __name__ == "__main__":
    main()
