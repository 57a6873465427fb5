"""What the command line tells every section."""

import attrs


@attrs.frozen
class Options:
    #: Smaller work and fewer runs: enough to see that a section works, or where a gap is.
    quick: bool = False
    #: Leaves out the official SDK, whose runs take most of the time.
    without_official: bool = False
