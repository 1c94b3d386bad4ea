"""Former location of each op's probes."""
