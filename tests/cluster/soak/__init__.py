"""A long, seeded mix of faults and edits. Run it with scripts/soak.

Each step is a few random edits or a fault, on two clusters, with traffic flowing in every mode and
through a Gateway and an Ingress. After it, the kernel must hold what the Services call for and no
more, and every address must answer. A fault that traffic should survive must lose nothing, nor may
a change to routes, listeners or certificates. The same --seed and --steps give the same steps. None
restarts a node or an API server. kindlb is restarted only in the first quarter, and from halfway to
the end it may grow only by what usage.py allows.

With --minutes 30 on two cores, an unoptimised build and a compiler beside it:

    --forwarder  --seed  steps  attempts lost    heap, from halfway to the end
    host         160771  210    none of 514,694  13.0 to 13.7 MiB
    container    72475   156    none of 447,215  12.2 to 11.8 MiB

The attempts are those of the steps that traffic should survive. Under that load, the container
forwarder's last loss came up to 3.8 s after its removal, and up to 4.6 s after a start that
followed a clean stop. Two soaks at once are too much for two cores, and miss the 20 s that a
recovery may take.

One failure under the container forwarder is unexplained, and has not come back: a connection was
accepted, and got no answer in 10 s. Conntrack's check of TCP windows and a starved pod could each
cause that, so the forwarder has that check off and the pods have a CPU request.
"""
