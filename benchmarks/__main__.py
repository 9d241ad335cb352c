"""Run the named benchmarks, or all of them, and rewrite their tables in the docs."""

import compileall
import pkgutil
import sys
import traceback
from importlib import import_module
from pathlib import Path

import benchmarks
import parc_dash
from benchmarks.tables import BENCHMARKS, publish_table
from parc_dash.threads import limit_threads_permanently

if __name__ == "__main__":
    for module in pkgutil.iter_modules(benchmarks.__path__):
        if module.name != "__main__":
            import_module(f"benchmarks.{module.name}")
    names = sys.argv[1:] or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from {', '.join(BENCHMARKS)}.")
    limit_threads_permanently()
    compileall.compile_dir(Path(parc_dash.__file__).parent, quiet=1)  # as installation does
    failed = []
    for name in sorted(names, key=lambda name: name == "headline"):  # it quotes the others
        print(f"\n{name}")
        try:
            publish_table(name)
        except Exception:  # one failure must not abort a run of several hours
            traceback.print_exc()
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {' '.join(failed)}")
