"""Memory that belongs to a torch device. Every module here imports torch, but for this one."""

#: The kinds of device whose tensors the library moves through a pool on the receiver's device.
#: A tensor on `cpu` is quicker through the channel's own pool. Tests add it, to run the same code.
POOLED_KINDS = {"cuda"}
