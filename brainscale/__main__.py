"""The `brainscale` program."""

import atexit
import gc

from brainscale.terminal import one_line_on_ctrl_c, spell_what_cannot_be_shown


def main() -> None:
    with one_line_on_ctrl_c():
        spell_what_cannot_be_shown()
        gc.disable()  # Until the command has loaded its libraries.
        atexit.register(gc.freeze)
        # Once a block this large is freed, glibc reuses smaller ones, and does not fault each in afresh.
        bytes(30 * 2**20)
        from brainscale import cli

        cli.main()


if __name__ == "__main__":
    main()
