"""Python imports this at start-up, because `reportgen run` puts its folder on PYTHONPATH."""

import os
import sys
from importlib import import_module, util


def _start() -> None:
    here = os.path.dirname(__file__)  # noqa: PTH120  (pathlib is slow to import)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    # The script's environment may lack reportgen, or have another version.
    spec = util.spec_from_file_location("reportgen", os.path.normpath(f"{here}/../../__init__.py"))
    if spec and spec.loader and "REPORTGEN_RUN" in os.environ:
        sys.modules["reportgen"] = util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["reportgen"])
        import_module("reportgen.run.journal").start()


try:
    _start()
finally:
    # This file hides the one that the environment may have.
    _own = sys.modules.pop(__name__)
    if util.find_spec(__name__):
        import_module(__name__)
    else:
        sys.modules[__name__] = _own
