"""The table of workloads: for each name, its folder and the class in that folder's workload.py.

This is all that the engine knows of them. `engine/workload.py` says what a folder holds. If flags
imply several workloads, the one that is listed last is chosen.
"""

NAMES = {
    "pingpong": "echo:PingPong",
    "stream": "echo:Stream",
    "broadcast": "broadcast:Broadcast",
    "get": "regions:Get",
    "put": "regions:Put",
    "atomic": "regions:Atomic",
    "cas": "regions:CompareAndSwap",
    "lookup": "embeddings:Lookup",
    "update": "embeddings:Update",
    "mixed": "embeddings:Mixed",
    "replay": "replay:Replay",
    "kvcache": "kvcache:KvCache",
    "pushpull": "training:PushPull",
    "allreduce": "training:AllReduce",
    "links": "links:Links",
}
#: What `lanebench run` and `lanebench cluster` measure when no flag says otherwise.
DEFAULT, CLUSTER_DEFAULT = "pingpong", "pushpull"
