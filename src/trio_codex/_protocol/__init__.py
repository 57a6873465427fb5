"""The protocol with no I/O and no clock: bytes and ticks go in, events and bytes come out."""
