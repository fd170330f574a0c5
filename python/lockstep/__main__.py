"""The command `lockstep`. It becomes the program, so signals, mpirun and srun reach that directly."""

import os
import signal
import sys

from lockstep._program import PROGRAM, environment


def main() -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that would be inherited
        signal.signal(number, signal.SIG_DFL)
    os.execve(PROGRAM, [PROGRAM, *sys.argv[1:]], environment())


if __name__ == "__main__":
    main()
