"""A model whose signatures share a resource variable."""

import numpy as np
from tflite_builder import Graph, Signature, options, serialize


def write_and_read(initialized: bool = True) -> bytes:
    """`write` keeps its `x`, and `read` adds what is kept to its own. An initializer keeps [5, 6]."""
    initializer, writer, reader = Graph(), Graph(), Graph()
    for graph in (writer, reader):
        if initialized:
            graph.operator("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=2))
    for graph in (initializer, writer, reader):
        handle = graph.tensor("RESOURCE")
        graph.operator("VAR_HANDLE", [], [handle], options("VarHandle", container="", sharedName="kept"))
        x = (graph.constant if graph is initializer else graph.input)(np.float32([5, 6]))
    for graph in (initializer, writer):
        graph.operator("ASSIGN_VARIABLE", [handle, x], [], options("AssignVariable"))
    writer.output(x)
    kept, total = reader.tensor(np.float32, shape=[2]), reader.tensor(np.float32, shape=[2])
    reader.operator("READ_VARIABLE", [handle], [kept], options("ReadVariable"))
    reader.operator("ADD", [kept, x], [total], options("Add"))
    reader.output(total)
    signatures = [Signature("write", {"x": x}, {"y": x}), Signature("read", {"x": x}, {"y": total}, 1)]
    return serialize(writer, reader, initializer, signatures=signatures)
