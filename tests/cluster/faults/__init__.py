"""kindlb survives crashes, restarts and other software.

Each fault of docs/resilience.md is caused with traffic flowing, and the losses and times are
printed:

    cargo build --release && netns/lab up
    KINDLB_BIN=$PWD/target/release/kindlb netns/lab run pytest tests/cluster/faults

This is one run on two cores, with the slower forwarder's time. "In order" means that the kernel and
every status are right, also for Services that were made or edited meanwhile. A new UDP or
passthrough port takes 1.5 s of that to be called Reachable.

    from                                                        last loss      in order
    rules, routes or aliases being deleted                      0.1 s          0.2 s
    a status being overwritten                                  none           0.2 s
    the same, with passthrough                                  1.3 s          1.7 s
    the forwarder container's removal                           1.0 s          1.7 s
    a node being stopped, killed or paused                      0.2 s          0.3 s
    a node falling silent                                       3.3 s          3.7 s
    a restarted cluster's NodePorts answering (*)               0.6 s          1.1 s
    the return of an API server, or of the engine               none after it  1.7 s
    a start with the other forwarder                            1.9 s          2.4 s
    a start after --keep-on-exit, or after eight kills in a row none           2.5 s
    a start after a clean stop                                  1.5 s          4.4 s
    (*) the worst of five runs, unoptimised

After a clean stop kube-proxy has to learn the addresses again, so passthrough without NodePorts
takes 2 to 3 s to answer. A clean stop while an API server hangs takes 3.4 s.
"""
