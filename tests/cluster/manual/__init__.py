"""The README and docs/how-to, run as they are written.

The output that a page shows is compared too. A block after `<!-- not run -->` is left out, and
output that begins with `...` is compared from there on. In the lab, `nginx:alpine` is Debian's
nginx, and `kind` uses the lab's node image.
"""
