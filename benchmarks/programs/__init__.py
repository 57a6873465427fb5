"""What the sections other than the peers' run, each time in a process of its own."""
