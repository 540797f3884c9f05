"""The server's entry point. Any Python can parse it, so that an old one can say why it declines."""

import os
import sys

if sys.version_info < (3, 9):  # noqa: UP036
    os.write(3, b"its Python is older than 3.9\0")
    sys.exit(1)

started_with = set(sys.modules)
search_path, no_bytecode = sys.path[:], sys.dont_write_bytecode
sys.dont_write_bytecode = True
if not (getattr(sys.flags, "safe_path", False) or sys.flags.isolated):
    del sys.path[0]
sys.path.append(os.path.dirname(os.path.dirname(sys.argv[1])))

from gpufarm_warm import server, task  # noqa: E402

sys.path[:], sys.dont_write_bytecode = search_path, no_bytecode
for name in [name for name in sys.modules if name.startswith("gpufarm_warm")]:
    del sys.modules[name]

# Only a forked task comes back from serve(), and it ends as any script does: by falling off here.
task.run(server.serve(started_with))
