"""The wire protocol: ids, states, specs and messages. Pure data, no I/O."""
