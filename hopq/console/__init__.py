"""The web console: a small server over the public client, and the page that it serves.

The page in `static/` polls the server with *queries*, and changes things with *actions*. The server
keeps no state of the cluster. It runs each request through the client with the credentials of the
user who started it, so whoever has the token acts as that user. Tabs share answers through a cache,
which every action empties.

server           listens, and runs the application
app              the routes
guard, tokens    who may send requests
queries, tail    what the page can read
usage            sums up a usage report for the page's chart and table
screens          keeps a `terminal` for each stream of output that is being watched
actions          what the page can change
query_cache      shares answers between tabs
client_pool      runs the blocking client in threads
"""
