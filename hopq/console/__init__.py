"""The web console: a small server over the public client, and the page that it serves."""
