"""Python imports this at its start, since `run.framework` puts this folder first on PYTHONPATH.

Every Python that a rank starts runs it, also an old one of the system, so it uses no newer syntax.
"""

import os
import sys

if sys.version_info >= (3, 8):  # noqa: UP036
    from run_frameworks import attach

    attach.watch_imports(os.environ.get("RUN_FRAMEWORK", "none"))

# This file hides the sitecustomize of the user or the site, so it imports that one in its place. If there is
# none, Python ignores the ImportError as it always does.
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
del sys.modules["sitecustomize"]
__import__("sitecustomize")
