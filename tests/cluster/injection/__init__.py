"""`kindlb fault`, and the PROXY protocol, which shares its relays."""
