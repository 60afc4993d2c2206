"""Who may use a cluster: its accounts, the broker that holds them, and setting both up."""
