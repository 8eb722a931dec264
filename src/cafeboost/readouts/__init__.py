"""Read-outs: ways to turn a net's output into class scores. Several sit on one net, and none costs training."""
