//! Real time, MCP servers and files for stepgraph pipelines.
