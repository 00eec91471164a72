//! Virtual time, scripted servers and fault exploration for stepgraph pipelines.
