"""How the parts of hopq talk: the wire protocol, the topology and the transports."""
