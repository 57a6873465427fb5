"""One answer each, on a shared adapter."""
