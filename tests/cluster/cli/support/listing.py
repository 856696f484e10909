"""Reading what `nft list` prints."""


def objects(listing):
    """The chains and sets, which the kernel lists in the order in which they were made."""
    body = listing.partition("\n")[2].removesuffix("}\n")
    return sorted(text.strip() for text in body.split("\n\n"))
