"""`hopq chaos`: a throwaway cluster, seeded faults, and a verdict on each promise."""
