"""How a connection comes to be."""
